"""What every trial on a GPU shares: its streams, partitions, timers and neighbours."""

import functools
import itertools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import cupy
from cuda.bindings import driver
from cuda.core import ContextOptions, Device, SMResourceOptions, Stream

from policybench.gpu.calls import checked
from policybench.gpu.timing.neighbour import Neighbour, TimerBesideNeighbour
from policybench.gpu.timing.survey import Survey
from policybench.gpu.timing.timer import Timer
from policybench.model.cells import Cell
from policybench.model.metadata import GpuInfo
from policybench.model.policies import Topology
from policybench.model.values import neighbour_parts
from policybench.workloads.workload import Unlaunchable

_TEST_DRAWS = 40

_FIRST_WITH_GREEN_STREAMS = 12050


class Lane:
    """A stream to time on, and the SMs that it can use: the whole GPU's, or a green context's."""

    def __init__(self, bench: "Bench", stream: Stream) -> None:
        self._bench = bench
        self.stream = stream
        self._timers = dict[int, Timer]()
        self._green = green_context_of(stream)
        self.sm_count: int = stream.resources.sm.sm_count if self._green else bench.gpu.sm_count

    def timer(self, flush_bytes: int = 0) -> Timer:
        if flush_bytes not in self._timers:
            self._timers[flush_bytes] = Timer(self._bench.card, self.stream, flush_bytes)
        return self._timers[flush_bytes]

    def timer_for(
        self, cell: Cell, cluster_size: int, warnings: list[str]
    ) -> Timer | TimerBesideNeighbour:
        """The timer for a cell's conditions. `cluster_size` is the largest to be launched."""
        timer = self.timer(self._bench.gpu.l2_bytes if cell["l2"] == "flushed" else 0)
        kind, count = neighbour_parts(cell["neighbour"])
        if not count:
            return timer

        def cluster_fits(held: list[int]) -> bool:
            """Whether a cluster fits beside those SMs. If not, it would wait for the neighbour."""
            return self.topology.beside(held).resident_clusters(cluster_size, 1, "SPREAD") > 0

        # Every cell of a process meets the same series of draws.
        rng = random.Random(self._bench.seed)
        draws, sample = itertools.tee(self.topology.draw(count, rng) for _ in itertools.count())
        fitting = sum(map(cluster_fits, itertools.islice(sample, _TEST_DRAWS)))
        unfit_share = 1 - fitting / _TEST_DRAWS
        problem = (
            f"placements of the neighbour on {count} of {self.sm_count} SMs leave no room for a "
            f"SPREAD cluster of {cluster_size}"
        )
        if unfit_share > 0.5:
            raise Unlaunchable(f"most {problem}")
        if unfit_share:
            warnings.append(f"Some {problem}. Those were not timed.")
        return TimerBesideNeighbour(
            timer, self.neighbour, filter(cluster_fits, draws), kind == "memory"
        )

    @functools.cached_property
    def topology(self) -> Topology:
        if not self._green:
            return self._bench.survey.topology()
        with cupy.cuda.Stream.from_external(self.stream):
            groups = Survey(self._bench.card, self.stream, self.timer()).sm_groups()
        return replace(self._bench.lane(None).topology, sm_ids=groups)

    @functools.cached_property
    def neighbour(self) -> Neighbour:
        card = self._bench.card
        stream = self.stream.context.create_stream() if self._green else card.create_stream()
        return Neighbour(card, stream, self.sm_count)


class Bench:
    def __init__(self, gpu: GpuInfo, card: Device, callers_context: Any, seed: str) -> None:
        self.gpu = gpu
        self.card = card
        self.seed = seed
        self._callers_context = callers_context
        self.stream = card.create_stream()
        self._lanes = {None: Lane(self, self.stream)}
        self.timer = self.lane(None).timer()
        self.survey = Survey(card, self.stream, self.timer)
        self.most_blocks_per_sm = self.survey.most_blocks_per_sm()

    def lane(self, sms: Any) -> Lane:
        """The lane of a partition with at least `sms` SMs, or for None that of the whole GPU."""
        if sms not in self._lanes:
            self._lanes[sms] = Lane(self, partition(self.gpu.index, sms).create_stream())
        return self._lanes[sms]

    @contextmanager
    def callers_context(self) -> Iterator[None]:
        """The context that was current when the GPU was taken, which may be a green one."""
        ours = checked(driver.cuCtxGetCurrent())
        checked(driver.cuCtxSetCurrent(self._callers_context or ours))
        try:
            yield
        finally:
            checked(driver.cuCtxSetCurrent(ours))


def green_context_of(stream: Stream) -> Any:
    if checked(driver.cuDriverGetVersion()) < _FIRST_WITH_GREEN_STREAMS:
        return None
    status, context = driver.cuStreamGetGreenCtx(stream.handle)
    return context if not status and int(context) else None


@functools.cache  # never freed, because PyTorch remembers the streams that were made in it
def partition(device_index: int, sms: int) -> Any:
    """A green context. The driver rounds its size up."""
    card = Device(device_index)
    try:
        (part,), _ = card.resources.sm.split(SMResourceOptions(count=sms))
        return card.create_context(ContextOptions(resources=[part]))
    except Exception as error:  # cuda.core does not export the class of the driver's errors
        cause = str(error).partition(":")[0]
        raise Unlaunchable(f"the driver will not make a partition of {sms} SMs ({cause})") from None
