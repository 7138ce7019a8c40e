"""What the engine needs to know about a kernel. Importing a workload needs no CUDA."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from policybench.kernels.source import Source
from policybench.plan.cells import Cell
from policybench.plan.values import Parameter

Array = Any
"""A CuPy array, or a NumPy one where the host computes a reference."""


class Unlaunchable(Exception):
    """The kernel or the GPU cannot run this cell. The message is stored as the reason."""


@dataclass(frozen=True)
class Geometry:
    """A cell's launch on a particular GPU."""

    clusters: int
    cluster_size: int
    block_size: int

    @property
    def blocks(self) -> int:
        return self.clusters * self.cluster_size

    @property
    def threads(self) -> int:
        return self.blocks * self.block_size


@dataclass(frozen=True)
class Output:
    """A buffer that the kernel writes, and what it must then hold."""

    buffer: Array
    expected: Array
    rtol: float = 0.0
    atol: float = 0.0
    start: Array | None = None
    """What it holds before a check, if the kernel reads it too. Otherwise it is poisoned."""


@dataclass(frozen=True)
class Binding:
    """The arguments for one cell. `work` is what one launch does, in bytes or operations."""

    args: tuple[Any, ...]
    outputs: tuple[Output, ...]
    work: float | None = None


@dataclass
class Inputs:
    """Random data for one variant of a kernel in one process, shared by the variant's cells.

    `xp` is CuPy. The host draws the numbers, which spares users the cuRAND package.
    """

    xp: Any
    rng: np.random.Generator
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, make: Callable[[], Array]) -> Array:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def words(self, *shape: int) -> Array:
        """Random 32-bit words, on the host."""
        return self.rng.integers(0, 2**32, shape, dtype=np.uint32)

    def floats(self, *shape: int) -> Array:
        """Random float32 in [0, 1), on the GPU."""
        return self.xp.asarray(self.rng.random(shape, dtype=np.float32))

    def on_host(self, array: Array) -> Array:
        return array if self.xp is np else array.get()

    def output(self, expected: Array, rtol: float = 0.0, atol: float = 0.0) -> Output:
        """A new buffer that must come to equal `expected`."""
        on_gpu = self.xp.ascontiguousarray(self.xp.asarray(expected))
        return Output(self.xp.empty_like(on_gpu), on_gpu, rtol, atol)


Params = Mapping[str, int]


def _no_shared_memory(params: Params, cluster_size: int, block_size: int) -> int:
    return 0


@dataclass(frozen=True)
class Workload:
    """One kernel. It is pickled for the workers, so its functions must be importable."""

    name: str
    summary: str
    source: Source
    bind: Callable[[Params, Geometry, Inputs], Binding]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    unit: str | None = None
    """The unit of 1e9 of `Binding.work` a second."""
    shared_bytes: Callable[[Params, int, int], int] = _no_shared_memory
    """The dynamic shared memory that a block needs, from the cluster size and the block size."""
    traceable: bool = True
    """Whether the source follows trace.cuh."""

    def sources(self, cell: Cell) -> tuple[Source, ...]:
        """What a cell is timed with, and then what it is traced with, if it can be."""
        traced = replace(self.source, defines=(("POLICYBENCH_TRACE", "1"),))
        return (self.source, traced) if self.traceable else (self.source,)


def beside(module_file: str, entry: str) -> Source:
    """The .cu file that has the same name as a workload's module."""
    return Source(Path(module_file).with_suffix(".cu"), entry)


def require_whole_warps(geometry: Geometry) -> None:
    if geometry.block_size % 32:
        raise Unlaunchable("the kernel needs a block size that is a multiple of 32")
