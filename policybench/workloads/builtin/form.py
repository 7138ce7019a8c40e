"""The form of a built-in workload: a .cu file that follows trace.cuh, and two functions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from policybench.errors import UsageError
from policybench.model.built_in import SUMMARIES
from policybench.model.cells import Cell
from policybench.model.metadata import GpuInfo
from policybench.model.records import BuiltInRecord
from policybench.model.values import Parameter, Shape, Value
from policybench.workloads.cuda_source import Binary, Source
from policybench.workloads.workload import (
    Binding,
    Geometry,
    Inputs,
    Kernel,
    Layout,
    Stager,
    Unlaunchable,
)

Params = Mapping[str, Any]
T = TypeVar("T")
_MIN_MULTIPLE_OF_L2, _MOST_REGISTERS = 1.5, 32


def _no_shared_memory(params: Params, cluster_size: int, block_size: int) -> int:
    return 0


@dataclass(frozen=True)
class BuiltIn(Kernel):
    name: str
    source: Source
    binder: Callable[[Params, Geometry, Inputs], Binding]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    unit: str | None = None
    shared_bytes: Callable[[Params, int, int], int] = _no_shared_memory
    """The dynamic shared memory that a block needs, from the cluster size and the block size."""
    beyond_l2: tuple[str, int] | None = None
    """For a kernel whose data must exceed L2: the parameter to grow, and its default bytes."""
    tunable = ()
    needs_reference = False

    @property
    def summary(self) -> str:
        return SUMMARIES[self.name]

    def sizes_for(self, gpu: GpuInfo) -> Mapping[str, Value]:
        if not self.beyond_l2:
            return {}
        (name, default_bytes), factor = self.beyond_l2, 1
        while factor * default_bytes < _MIN_MULTIPLE_OF_L2 * gpu.l2_bytes:
            factor *= 2
        return {name: factor * self.parameters[name].default}

    def for_tuning(self, tunable: Sequence[str]) -> Self:
        if tunable:
            raise UsageError(
                f"tunable: the parameters of {self.name} set how much work it does. "
                "Leave tunable out."
            )
        if self.unit is None:
            raise UsageError(
                f"{self.name} is a probe with no measure of work, so its launches cannot be "
                "ranked. Use sweep."
            )
        return self

    def describe(self) -> BuiltInRecord:
        return BuiltInRecord(self.source.sha256(), self.unit)

    def sources(self, cell: Cell) -> tuple[Source, ...]:
        return self.source, replace(self.source, defines=(("POLICYBENCH_TRACE", "1"),))

    def layout(self, cell: Cell) -> Layout:
        needed = self.shared_bytes(dict(cell.params), cell.cluster_size, cell["block_size"])
        return Layout((cell["block_size"], 1, 1), needed)

    def grid(self, cell: Cell, sm_count: int, occupancy: int) -> Shape:
        return cell.clusters(sm_count * occupancy), 1, 1

    def bind(self, cell: Cell, geometry: Geometry, inputs: Inputs, binary: Binary) -> Binding:
        return self.binder(dict(cell.params), geometry, inputs)

    def build_warnings(self, binary: Binary) -> Iterator[str]:
        if (binary.registers or 0) > _MOST_REGISTERS:
            yield (
                f"The compiler ignores the bound of {_MOST_REGISTERS} registers on this GPU, and "
                f"uses {binary.registers}. That can limit occupancy here, unlike on other GPUs."
            )

    def stage(
        self, device: Stager[T], cell: Cell, binaries: Sequence[Binary], policies: Sequence[str]
    ) -> T:
        if binaries[0].copies_in_software:
            raise Unlaunchable("on this GPU its bulk copies compile to a software path")
        return super().stage(device, cell, binaries, policies)


def kernel_in(file: str, entry: str) -> Source:
    return Source(Path(__file__).with_name(file), entry)


def require_whole_warps(geometry: Geometry) -> None:
    if geometry.block_size % 32:
        raise Unlaunchable("the kernel needs a block size that is a multiple of 32")
