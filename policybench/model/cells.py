"""Cells: one kernel at one launch shape."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from policybench.errors import UsageError
from policybench.model import arithmetic
from policybench.model.axes import AXES, Axis, Expression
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
    impossible: str = field(default="", compare=False)
    """Why it cannot exist, if it cannot. It is then skipped."""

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

    @property
    def names(self) -> dict[str, Any]:
        """What `where` can use. An axis with no value, such as a cap of max, is 0."""
        axes = {axis.name: self[axis.name] or 0 for axis in AXES}
        sides = dict(zip(("cluster_x", "cluster_y", "cluster_z"), self.cluster, strict=True))
        return {**axes, **sides, "cluster_size": self.cluster_size, **dict(self.params)}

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


Adapter = Callable[[Cell], list[Cell]]
"""Lets a workload decide some axes for itself."""


def variants(spec: Spec) -> list[tuple[str, Params]]:
    found = []
    for kernel, settings in spec.params.items():
        for size in map(dict, spec.sizes_of(kernel)):
            listed = [[size[name]] if name in size else each for name, each in settings.items()]
            for chosen in itertools.product(*listed):
                found.append((kernel, tuple(zip(settings, chosen, strict=True))))
    return found


def expand(spec: Spec, adapt: Adapter = lambda cell: [cell]) -> list[Cell]:
    """Every combination of the axes."""
    cells = (
        Cell(0, kernel, params, tuple(itertools.chain(*parts)))
        for (kernel, params), *parts in itertools.product(variants(spec), *spec.factors)
    )
    return numbered(each for cell in cells for each in resolved(cell, spec.where, adapt))


def resolved(cell: Cell, where: str, adapt: Adapter) -> list[Cell]:
    """With its expressions worked out. If it cannot exist, it says why."""
    for axis in AXES:
        if isinstance(cell[axis.name], Expression):
            cell = _with_value(cell, axis)
    try:
        cells = [cell] if cell.impossible else adapt(cell)
        for each in cells:
            if (
                where
                and not each.impossible
                and not arithmetic.evaluate("where", where, each.names)
            ):
                return [replace(c, impossible=f"it does not meet where: {where}") for c in cells]
    except arithmetic.Impossible as reason:
        return [replace(cell, impossible=str(reason))]
    return cells


def _with_value(cell: Cell, axis: Axis) -> Cell:
    unknown = {"cluster_size": (0, 0, 0), "block_size": 0}.get(axis.name)
    try:
        value = arithmetic.value_of(axis.name, cell[axis.name], dict(cell.params))
    except arithmetic.Impossible as reason:
        return replace(cell.at(**{axis.name: unknown}), impossible=str(reason))
    try:
        return cell.at(**{axis.name: axis.parse(axis.name, value)})
    except UsageError as reason:
        return replace(cell.at(**{axis.name: unknown}), impossible=str(reason))


def numbered(cells: Iterable[Cell]) -> list[Cell]:
    distinct = dict.fromkeys(replace(cell, index=0) if cell.index else cell for cell in cells)
    return [replace(cell, index=index) for index, cell in enumerate(distinct)]
