"""Cells: one kernel at one launch shape."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from policybench.plan.spec import Spec
from policybench.plan.values import Shape, Value, shape_name

Params = tuple[tuple[str, Value], ...]

AXES = (
    "kernel",
    "params",
    "cluster_size",
    "cluster_shape",
    "blocks_per_sm",
    "block_size",
    "waves",
    "grid",
    "launch",
    "l2",
)
"""The columns that tell the cells of one GPU apart."""


@dataclass(frozen=True)
class Cell:
    index: int
    kernel: str
    params: Params
    cluster: Shape
    blocks_per_sm: int | None
    block_size: int
    waves: float | None
    grid: int | None
    launch: str
    l2: str

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    @property
    def cluster_shape(self) -> str:
        return shape_name(self.cluster) if self.cluster_size else ""

    @property
    def variant(self) -> tuple[str, Params]:
        """Cells of one variant share their compiled code and their input."""
        return self.kernel, self.params

    def clusters(self, block_slots: int) -> int:
        """The grid, in clusters, on a GPU that holds `block_slots` blocks at this occupancy."""
        if self.waves is None:
            return self.grid or 0
        # Rounded first, so that 0.35 x 1320 counts as 462 and not as 461.99...
        return max(1, math.floor(round(self.waves * block_slots / self.cluster_size, 6)))

    def row(self) -> dict[str, Any]:
        row = {"cell": self.index, **{name: getattr(self, name) for name in AXES}}
        return {**row, "params": params_text(self.params)}


def params_text(params: Params) -> str:
    return " ".join(f"{name}={value}" for name, value in params)


def variants(spec: Spec) -> list[tuple[str, Params]]:
    return [
        (kernel, tuple(zip(own, chosen, strict=True)))
        for kernel, own in spec.params.items()
        for chosen in itertools.product(*own.values())
    ]


def expand(spec: Spec, adapt: Callable[[Cell], list[Cell]] = lambda cell: [cell]) -> list[Cell]:
    """Every combination of the axes. `adapt` lets a workload decide some axes for itself."""
    grids: list[tuple[float | None, int | None]] = [(waves, None) for waves in spec.waves]
    grids += [(None, count) for count in spec.grid]
    axes = (spec.cluster_size, spec.blocks_per_sm, spec.block_size, grids, spec.launch, spec.l2)
    points = (
        Cell(0, *variant, cluster, occupancy, threads, *grid, launch, l2)
        for variant, cluster, occupancy, threads, grid, launch, l2 in itertools.product(
            variants(spec), *axes
        )
    )
    distinct = dict.fromkeys(cell for point in points for cell in adapt(point))
    return [replace(cell, index=index) for index, cell in enumerate(distinct)]
