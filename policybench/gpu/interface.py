"""The GPU as the engine sees it. The tests drive the engine through a scripted one."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from policybench.model.cells import Cell, Params
from policybench.model.launches import Launch
from policybench.model.metadata import GpuInfo
from policybench.model.policies import Topology
from policybench.model.rule import Rule
from policybench.workloads.cuda_source import Binary, Source
from policybench.workloads.workload import Stager

Traces = NDArray[np.int64]
"""The last axis is a block's SM, start and end, in nanoseconds from the launch's first start."""


IS_PROFILING = ContextVar("is_profiling", default=False)
"""Whether launches are made for a profiler, and not to be timed."""
DISAGREES = "disagrees"
"""The cause when a launch differs from its reference launch, and either could be right."""


class CellFailure(Exception):
    """A cell went wrong. `cause` is one word for programs; the message is for people."""

    def __init__(self, cause: str, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


@dataclass(frozen=True)
class Facts:
    """How a cell was launched. `occupancy` is the driver's count of blocks on one SM."""

    blocks: int | None = None
    occupancy: int | None = None
    shared_bytes: int | None = None
    dynamic_shared_bytes: int | None = None
    registers: int | None = None
    work: float | None = None
    grid_shape: str = ""
    """The grid's dimensions, in blocks."""
    block_shape: str = ""
    symbol: str = ""
    spill_bytes: int | None = None
    """A thread's local memory, which is where registers spill to."""
    sm_count: int | None = None
    """The SMs of the GPU, or of the partition as the driver granted it."""


@dataclass(frozen=True)
class Conditions:
    """The state of the card just after a cell was timed. None means unknown."""

    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: int | None = None
    throttle_reasons: str | None = None
    other_processes: int | None = None


class Trial(Protocol):
    """One cell, ready to launch under any of its policies."""

    @property
    def facts(self) -> Facts: ...

    @property
    def resident_clusters(self) -> Mapping[str, int]:
        """By policy, how many clusters the driver says fit on the GPU at once."""

    @property
    def warnings(self) -> Sequence[str]:
        """Warnings that do not fail the cell. The list is complete once the cell is checked."""

    @property
    def expects_a_tie(self) -> bool:
        """Whether this is a kind of launch for which no policy has been seen to matter."""

    @property
    def topology(self) -> Topology | None:
        """With a neighbour, the topology of the SMs that it and the kernel share."""

    @property
    def held_sms(self) -> Sequence[list[int]]:
        """With a neighbour, the SMs that it held in each round that was timed or traced."""

    def check(self, *policies: str) -> None:
        """Launch once under each, and raise `CellFailure` unless the result is right."""

    def answer(self) -> Any:
        """The checked outputs. They are valid until a cell of another problem is staged."""

    def expect_answer(self, answer: Any) -> None:
        """Have `check` require another launch's answer. Raises `CellFailure` if it cannot apply."""

    def beside(self, other: Any, arms: Mapping[str, str]) -> "Trial":
        """With more arms, each of which launches another kernel's trial under a policy."""

    def time(self, rounds: Sequence[Sequence[str]]) -> list[list[float] | None]:
        """The microseconds that each launch took. None for a round that cannot be trusted."""

    def time_in_place(self, rounds: Sequence[Sequence[str]]) -> list[list[float]] | None:
        """The microseconds of the cell's kernels alone. None if nothing else is launched."""

    def trace(self, rounds: Sequence[Sequence[str]]) -> Traces | None:
        """Rounds x launches x blocks. None if no traced build fits the GPU like the timed one."""

    def profile(self, policy: str) -> None:
        """Launch once, between the marks that tell a profiler to start and stop."""


class Device(Stager[Trial], Protocol):
    def conditions(self) -> Conditions: ...

    def topology(self) -> Topology: ...

    def full_waves(
        self, cell: Cell, kernel: Any, binary: Binary, policies: Sequence[str]
    ) -> set[int]:
        """The other grids, in clusters, that fill the cell's whole waves under some policy."""

    def launches(self, target: Any, params: Params) -> list[Launch]:
        """Capture a function and list its kernels, or raise `CellFailure`."""

    def replay(self, target: Any, params: Params, policies: Mapping[str, str]) -> Any:
        """The function's graph, ready to launch, with those kernels under those policies."""

    def close(self) -> None:
        """Leave the process's current device and stream, and the user's arrays, as they were."""


class Backend(Protocol):
    """Access to the GPUs. It is pickled for the workers."""

    @property
    def policies(self) -> Sequence[str]: ...

    def gpus(self) -> list[GpuInfo]:
        """Every visible card, or raise `NoGpuError`. Creates no context."""

    def current_gpu(self) -> int | None:
        """The index of the card that this thread is using already, if any."""

    def processes(self, gpu: GpuInfo) -> int:
        """How many compute on the card, or 0 if that is not known."""

    def packages(self) -> Mapping[str, str]:
        """The versions of the software between policybench and the driver."""

    def compile(self, source: Source, compute_capability: tuple[int, int]) -> Binary:
        """Needs no GPU. Raises `CellFailure` for bad source."""

    def cupti(self) -> Path:
        """The profiling library, or raise `NoGpuError`."""

    def apply(self, rules: Sequence[Rule], graph: Any) -> dict[str, str]:
        """Edit a graph of the current context. Returns the new policies, by symbol."""

    def preload(self) -> None:
        """Load the libraries while a worker waits for its turn, without creating a context."""

    def open(self, gpu: GpuInfo, seed: Sequence[int]) -> Device:
        """Take the card for this process. `seed` decides the kernels' input."""
