"""Cells: one kernel at one launch shape."""

import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from policybench.model.axes import AXES
from policybench.model.settings_text import settings_text, with_node
from policybench.model.spec import Spec
from policybench.model.values import Shape, Value

Params = tuple[tuple[str, Value], ...]
_POSITIONS = {axis.name: position for position, axis in enumerate(AXES)}


@dataclass(frozen=True)
class Cell:
    index: int
    kernel: str
    params: Params
    point: tuple[Any, ...]
    """Its value on each of `AXES`."""
    node: str = ""
    """For a user's function or program, the label of the launch whose policy it sets."""

    def __getitem__(self, axis: str) -> Any:
        return self.point[_POSITIONS[axis]]

    def at(self, **changes: Any) -> "Cell":
        """The same cell, with other values on some axes."""
        return replace(self, point=tuple(changes.get(a.name, self[a.name]) for a in AXES))

    @property
    def cluster(self) -> Shape:
        return self["cluster_size"] or (1, 1, 1)

    @property
    def has_cluster(self) -> bool:
        return self["cluster_size"] is not None

    @property
    def cluster_size(self) -> int:
        return math.prod(self.cluster)

    @property
    def variant(self) -> tuple[str, Params]:
        """Cells of one variant share their compiled code and their input."""
        return self.kernel, self.params

    def problem(self, tunable: Collection[str]) -> tuple[str, Params]:
        """The cell's variant without its tunable parameters. Cells of a problem give one result."""
        return self.kernel, tuple(each for each in self.params if each[0] not in tunable)

    def clusters(self, block_slots: int) -> int:
        """The grid, in clusters, on a GPU that holds `block_slots` blocks at this occupancy."""
        if self["waves"] is None:
            return self["grid"] or 0
        # Rounded first, so that 0.35 x 1320 counts as 462 and not as 461.99...
        return max(1, math.floor(round(self["waves"] * block_slots / self.cluster_size, 6)))

    def row(self) -> dict[str, Any]:
        params = with_node(settings_text(self.params), self.node)
        row = {"cell": self.index, "kernel": self.kernel, "params": params}
        for axis, value in zip(AXES, self.point, strict=True):
            row |= axis.columns(value)
        return row


def variants(spec: Spec) -> list[tuple[str, Params]]:
    return [
        (kernel, tuple(zip(own, chosen, strict=True)))
        for kernel, own in spec.params.items()
        for chosen in itertools.product(*own.values())
    ]


def expand(spec: Spec, adapt: Callable[[Cell], list[Cell]] = lambda cell: [cell]) -> list[Cell]:
    """Every combination of the axes. `adapt` lets a workload decide some axes for itself."""
    cells = (
        Cell(0, kernel, params, tuple(itertools.chain(*parts)))
        for (kernel, params), *parts in itertools.product(variants(spec), *spec.factors)
    )
    distinct = dict.fromkeys(each for cell in cells for each in adapt(cell))
    return [replace(cell, index=index) for index, cell in enumerate(distinct)]
