"""A kernel that holds some SMs while others are timed, as a collective does."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import cupy
import numpy as np
from cuda.bindings import driver
from cuda.core import Device, Stream

from policybench.gpu.compile import compile_source
from policybench.gpu.launch.kernel import Function
from policybench.gpu.launch.launcher import Launcher
from policybench.gpu.timing.timer import Enqueue, Timer
from policybench.workloads.cuda_source import Source
from policybench.workloads.workload import Array

SOURCE = Source(Path(__file__).with_suffix(".cu"), "neighbour")
_MOST_SMS, _READY, _RELEASED, _EXPIRED, _HOLDS = 512, 0, 1, 2, 3
_STREAMED_BYTES = 2**29  # several times any L2
_LEAST_LIMIT_S, _SLOWDOWN = 0.5, 30


class Neighbour:
    """`stream` is the neighbour's own, on the same `sm_count` SMs as the timed launches."""

    def __init__(self, card: Device, stream: Stream, sm_count: int) -> None:
        self._function = Function(compile_source(SOURCE, card.compute_capability), card)
        self._stream, self._ticket = stream, 0
        self._pinned = cupy.cuda.alloc_pinned_memory(8 * (_HOLDS + _MOST_SMS))
        self._mailbox = np.frombuffer(self._pinned, np.uint64, _HOLDS + _MOST_SMS)
        self._mailbox[:] = 0
        self._counters = cupy.zeros(3, cupy.uint64)
        self._configs = [driver.CUlaunchConfig(), driver.CUlaunchConfig()]
        for config, threads in zip(self._configs, (32, 1024), strict=True):
            config.gridDimX = sm_count
            config.gridDimY = 1
            config.gridDimZ = 1
            config.blockDimX = threads
            config.blockDimY = 1
            config.blockDimZ = 1
            config.sharedMemBytes = self._function.max_dynamic_bytes
            config.hStream = stream.handle
        card.sync()
        with self.holding([], False, _LEAST_LIMIT_S):
            pass  # its first launch loads it

    @cached_property
    def data(self) -> Array:
        return cupy.empty(_STREAMED_BYTES, cupy.uint8)

    @contextmanager
    def holding(self, sms: Sequence[int], streams_memory: bool, limit_s: float) -> Iterator[None]:
        """Hold `sms` inside the block. The GPU must be idle at the start.

        Nothing inside the block may synchronize the device or load a module.
        """
        self._ticket += 1
        chosen = sum(1 << sm for sm in sms).to_bytes(_MOST_SMS // 8, "little")
        data = (self.data.data.ptr, _STREAMED_BYTES // 16) if streams_memory else (0, 0)
        ticket, *rest = (
            each.to_bytes(8, "little")
            for each in (
                self._ticket,
                int(limit_s * 1e9),
                self._pinned.ptr,
                self._counters.data.ptr,
                *data,
            )
        )
        Launcher(self._function.handle, self._configs[streams_memory], [ticket, chosen, *rest])()
        try:
            deadline = time.monotonic() + 2 * limit_s
            while self._mailbox[_READY] < self._ticket and time.monotonic() < deadline:
                pass
            yield
        finally:
            self._mailbox[_RELEASED] = self._ticket
            self._stream.sync()

    def held(self) -> list[int]:
        """The SMs that the last launch held from start to release. Empty if it timed out."""
        if self._mailbox[_EXPIRED] >= self._ticket:
            return []
        return np.flatnonzero(self._mailbox[_HOLDS:] == self._ticket).tolist()


class TimerBesideNeighbour:
    """Times each round beside a neighbour, which holds different SMs in each round.

    The scatter of the rounds, and so the interval, then includes the effect of which SMs it holds.
    """

    def __init__(
        self, timer: Timer, neighbour: Neighbour, draws: Iterator[list[int]], streams_memory: bool
    ) -> None:
        self._timer = timer
        self._neighbour = neighbour
        self._draws = draws
        self._streams_memory, self._launch_s = streams_memory, 0.0
        if self._streams_memory:
            _ = neighbour.data  # allocating could wait for the GPU
        self.prepare = timer.prepare
        self.held_sms: list[list[int]] = []
        """The neighbour's SMs in each round that was timed."""

    def time(
        self,
        rounds: Sequence[Sequence[Enqueue]],
        before_each: Sequence[Enqueue] = (),
        are_warm: bool = False,
        like_round: int | None = None,
    ) -> list[list[float] | None]:
        """Microseconds for each launch; None for a round that the neighbour did not last through.

        `like_round` uses the SMs of an earlier round again, and is not counted as a new one.
        """
        if not are_warm or not self._launch_s:
            began_s = time.perf_counter()
            self._timer.warm_up(rounds[0][0], before_each)
            self._launch_s = time.perf_counter() - began_s
        timed: list[list[float] | None] = []
        for launches in rounds:
            drawn = next(self._draws) if like_round is None else self.held_sms[like_round]
            limit_s = _LEAST_LIMIT_S + _SLOWDOWN * len(launches) * self._launch_s
            with self._neighbour.holding(drawn, self._streams_memory, limit_s):
                was_resident = self._neighbour.held() == drawn
                (times,) = self._timer.time([launches], before_each, are_warm=True)
            timed.append(times if was_resident and self._neighbour.held() == drawn else None)
            if timed[-1] and like_round is None:
                self.held_sms.append(drawn)
        return timed
