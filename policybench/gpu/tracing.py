"""Run the traced build of a kernel."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import cupy
import numpy as np

from policybench.gpu.interface import Traces
from policybench.gpu.timer import Enqueue, Timer

TracedLaunch = Callable[[int], None]
"""Takes the address of the records to fill."""


def run_traced(
    timer: Timer,
    rounds: Sequence[Sequence[TracedLaunch]],
    blocks: int,
    before_each: Sequence[Enqueue] = (),
) -> Traces:
    """They go through the timing loop, to meet the GPU as timed launches do. No time is kept."""
    records = cupy.zeros((len(rounds), len(rounds[0]), blocks, 3), cupy.uint64)
    addresses = itertools.count(records.data.ptr, records.strides[1])
    launches = [[partial(traced, next(addresses)) for traced in in_round] for in_round in rounds]
    timer.time(launches, before_each)
    traces = records.get().view(np.int64)
    traces[..., 1:] -= traces[..., 1].min(axis=-1)[..., None, None]
    return traces
