"""Cells: one kernel at one launch shape."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from policybench.plan.spec import Spec
from policybench.plan.values import Shape, shape_name

Params = tuple[tuple[str, int], ...]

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
        return shape_name(self.cluster)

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
        return {**row, "params": " ".join(f"{name}={value}" for name, value in self.params)}


def expand(spec: Spec) -> list[Cell]:
    variants = [
        (kernel, tuple(zip(own, chosen, strict=True)))
        for kernel, own in spec.params.items()
        for chosen in itertools.product(*own.values())
    ]
    grids: list[tuple[float | None, int | None]] = [(waves, None) for waves in spec.waves]
    grids += [(None, count) for count in spec.grid]
    combinations = itertools.product(
        variants,
        spec.cluster_size,
        spec.blocks_per_sm,
        spec.block_size,
        grids,
        spec.launch,
        spec.l2,
    )
    return [
        Cell(index, *variant, cluster, occupancy, block_size, *grid, launch, l2)
        for index, (variant, cluster, occupancy, block_size, grid, launch, l2) in enumerate(
            combinations
        )
    ]
