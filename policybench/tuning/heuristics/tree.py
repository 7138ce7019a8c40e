"""A heuristic as plain data, which a run stores."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from policybench.model import arithmetic

MOST_LEAVES = 12
FEWEST_SIZES = 8
"""From which a launch is inferred for the sizes between them."""
Choices = dict[str, Any]
"""A launch. A value may be an expression of the sizes."""
Test = tuple[str, int | float | str, bool]
"""A split's size and threshold, and whether the path takes its `low` side."""


class Node(Struct, frozen=True, omit_defaults=True):
    """A leaf, or a split: `low` is for sizes up to the threshold, or equal to one of text."""

    launch: Choices | None = None
    """None keeps the present launch."""
    guard: str = ""
    """What a size must also meet, for this launch to exist there."""
    size: str = ""
    threshold: int | float | str = 0
    low: "Node | None" = None
    high: "Node | None" = None

    def leaves(self, path: tuple[Test, ...] = ()) -> Iterator[tuple[tuple[Test, ...], "Node"]]:
        if self.low is None or self.high is None:
            yield path, self
            return
        yield from self.low.leaves((*path, (self.size, self.threshold, True)))
        yield from self.high.leaves((*path, (self.size, self.threshold, False)))

    def with_leaves(
        self, change: Callable[[tuple[Test, ...], "Node"], "Node"], path: tuple[Test, ...] = ()
    ) -> "Node":
        """Two leaves side by side that come out alike become one."""
        if self.low is None or self.high is None:
            return change(path, self)
        low = self.low.with_leaves(change, (*path, (self.size, self.threshold, True)))
        high = self.high.with_leaves(change, (*path, (self.size, self.threshold, False)))
        return low if low == high and not low.size else replace(self, low=low, high=high)


def passes(path: tuple[Test, ...], sizes: Any) -> Any:
    """For one size, or for each row of a table of sizes."""
    result: Any = True
    for name, threshold, is_low in path:
        goes_low = (
            sizes[name] == threshold if isinstance(threshold, str) else sizes[name] <= threshold
        )
        result = result & (goes_low == is_low)
    return result


class Trial(Struct, frozen=True):
    """One size of the confirmation. A launch is a cell and a policy."""

    size: dict[str, Any]
    weight: float
    is_held_out: bool
    cells: list[int]
    chosen: tuple[int, str] | None
    present: tuple[int, str] | None


class Fitted(Struct, frozen=True, omit_defaults=True):
    kernel: str
    gpu: str
    tree: Node
    bounds: dict[str, list[Any]]
    """The least and the greatest of each size, or all its values if they are text."""
    present: Choices | None = None
    """If it can be written down."""
    constants: dict[str, Any] = {}
    """The parameters that have one value."""
    entry: str = ""
    """The kernel's name and macros, with {fields} to fill."""
    grid: str = ""
    size_count: int = 0
    """Of the sizes that it is for."""
    fitted_count: int = 0
    trials: list[Trial] = []
    only_sizes: list[dict[str, Any]] = []
    """If there are any, it is for just these, and not for all within its bounds."""

    def covers(self, sizes: Mapping[str, Any]) -> bool:
        if self.only_sizes:
            return {name: sizes[name] for name in self.bounds} in self.only_sizes
        return all(
            sizes[name] in ends if isinstance(ends[0], str) else ends[0] <= sizes[name] <= ends[-1]
            for name, ends in self.bounds.items()
        )

    def leaf_of(self, sizes: Mapping[str, Any]) -> Node:
        return next(leaf for path, leaf in self.tree.leaves() if passes(path, sizes))

    def launch_at(self, sizes: Mapping[str, Any]) -> Choices | None:
        """None where it keeps the present launch."""
        leaf = self.leaf_of(sizes)
        names = {**self.constants, **sizes}
        if not self.covers(sizes) or leaf.launch is None:
            return None
        if leaf.guard and not arithmetic.evaluate("where", leaf.guard, names):
            return None
        return worked_out(leaf.launch, names)


def worked_out(launch: Mapping[str, Any], names: Mapping[str, Any]) -> Choices:
    found = {}
    for key, value in launch.items():
        if arithmetic.is_expression(value, names):
            value = arithmetic.value_of(key, value, names)
            value = int(value) if isinstance(value, float) and value.is_integer() else value
        found[key] = value
    return found
