"""The axes of a sweep. Flags, spec keys, columns, labels, plots and `compare` follow from these.

To add one, add it to `AXES`, and have the code that it affects read `cell["name"]`. Give it one
default, which must be the value that older runs were in effect measured at.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from policybench.model import arithmetic, values

NO_CLUSTER = "none"
"""A plain launch, to which no policy applies."""


class Expression(str):
    """In place of an axis's value: it is worked out for each problem size."""


@dataclass(frozen=True)
class Axis:
    name: str
    parse: Callable[[str, object], Any]
    default: tuple[Any, ...]
    """The default values, as a spec would give them."""
    role: Literal["choice", "condition"]
    """The engineer picks a choice, and the situation a condition. "Best" ranges over choices."""
    label: str
    """The format of a value in a sentence. {s} is the plural ending."""
    help: str
    heading: str = ""
    """The heading of its column in a table, if that is not its name."""
    title: str = ""
    """Its title on a plot's axis or in a message, if that is not its name."""
    dtype: str | None = None
    """The pandas type of its column, where the values alone would not settle it."""
    null: str = ""
    """How a spec spells None."""
    other_flag: str = ""

    @property
    def column(self) -> str:
        """The column that tables and plots show for this axis."""
        return self.name

    @property
    def when_absent(self) -> Any:
        """What its column holds in a run that was stored before it existed."""
        return self.parse(self.name, self.default[0]) if self.default else None

    def parse_or_expression(self, key: str, value: object, names: Collection[str]) -> Any:
        """A choice can be an expression of those names."""
        if self.role == "choice" and arithmetic.is_expression(value, names):
            return Expression(value)
        return self.parse(key, value)

    def columns(self, value: Any) -> dict[str, Any]:
        return {self.name: value}

    def spelled(self, value: Any) -> Any:
        """Plain data that `parse` reads back."""
        if isinstance(value, Expression):
            return str(value)
        return self.null if value is None else value


class _ShapeAxis(Axis):
    """A shape has two columns: its count of blocks, and its sides."""

    @property
    def column(self) -> str:
        return "cluster_shape"

    def columns(self, value: Any) -> dict[str, Any]:
        sides = value or (1,)
        return {self.name: math.prod(sides), self.column: self.spelled(value) if all(sides) else ""}

    def spelled(self, value: Any) -> str:
        if isinstance(value, Expression):
            return str(value)
        return NO_CLUSTER if value is None else values.shape_name(value)


def _cluster(key: str, value: object) -> values.Shape | None:
    return None if values.normal(value) == NO_CLUSTER else values.cluster_shape(key, value)


def _blocks_per_sm(key: str, value: object) -> int | None:
    if values.normal(value) == "max":
        return None
    return values.integer(key, value, 1, 32, also=", or max for no cap")


AXES: tuple[Axis, ...] = (
    _ShapeAxis(
        "cluster_size",
        _cluster,
        default=(1, 2, 4, 6, 8, 16),
        role="choice",
        label="cluster {}",
        help="1 to 16 blocks, shapes such as 2x2x2, or none.",
        heading="cluster",
        title="cluster size",
    ),
    Axis(
        "blocks_per_sm",
        _blocks_per_sm,
        default=(1, 2, 4, 8),
        role="choice",
        label="{} block{s}/SM",
        help="Occupancy caps, or max for none.",
        heading="blocks/SM",
        title="blocks per SM",
        dtype="Int64",
        null="max",
    ),
    Axis(
        "block_size",
        partial(values.integer, low=1, high=1024),
        default=(256,),
        role="choice",
        label="{} thread{s}",
        help="Threads in a block.",
        heading="threads",
        title="threads per block",
    ),
    Axis(
        "waves",
        partial(values.number, low=0.001, high=1000),
        default=(0.5, 1, 2),
        role="choice",
        label="{} wave{s}",
        help="The grid, as a multiple of SMs x blocks per SM.",
        title="grid (waves)",
        dtype="float64",
    ),
    Axis(
        "grid",
        partial(values.integer, low=1, high=10_000_000),
        default=(),
        role="choice",
        label="{} cluster{s}",
        help="The grid, as a count of clusters.",
        heading="clusters",
        title="grid (clusters)",
        dtype="Int64",
    ),
    Axis(
        "launch",
        partial(values.choice, allowed=("stream", "graph")),
        default=("stream",),
        role="condition",  # a graph's time includes the cost of starting it
        label="{} launch",
        help="stream or graph.",
        title="launch mode",
    ),
    Axis(
        "l2",
        partial(values.choice, allowed=("warm", "flushed")),
        default=("warm",),
        role="condition",
        label="{} L2",
        help="warm or flushed.",
        heading="L2",
        title="cache mode",
    ),
    Axis(
        "neighbour",
        values.neighbour,
        default=("none",),
        role="condition",
        label="neighbour {}",
        help="none, or a kernel that holds N SMs: idle:N waits, memory:N streams.",
        other_flag="--neighbor",
    ),
    Axis(
        "sms",
        values.partition_size,
        default=("all",),
        role="condition",
        label="{} SM{s}",
        help="all, or the SMs of a green context to run in.",
        heading="SMs",
        title="partition size",
        dtype="Int64",
        null="all",
    ),
)

GRID_AXES = ("waves", "grid")
"""Two ways to give the grid. A cell has a value for only one of them."""

BY_NAME = {axis.name: axis for axis in AXES}
BY_COLUMN = {axis.column: axis for axis in AXES}
CHOICES = tuple(axis.column for axis in AXES if axis.role == "choice")
CONDITIONS = tuple(axis.column for axis in AXES if axis.role == "condition")
CELL_COLUMNS = ("kernel", "params", *dict.fromkeys(c for a in AXES for c in (a.name, a.column)))
"""The columns that tell the cells of one GPU apart."""
SHOWN_COLUMNS = ("kernel", "params", *BY_COLUMN)
COLUMN_TYPES = {axis.name: axis.dtype for axis in AXES if axis.dtype}
_FIRST_AXES = ("cluster_size", "blocks_per_sm", "block_size", "waves", "grid", "launch", "l2")
LATER_AXES = tuple(axis for axis in AXES if axis.name not in _FIRST_AXES)
"""The axes that an older run may lack."""
UNKNOWN_CONDITIONS = {"l2": "", "neighbour": ""}
"""Inside a program, policybench neither sets nor knows these."""
