"""The messages between a search and the code that measures for it."""

from collections.abc import Hashable
from dataclasses import dataclass, field

FINALIST, LOST, OUTRANKED, UNTRIED = "finalist", "lost", "outranked", "untried"
"""What became of a candidate, besides being skipped or failing."""


@dataclass(frozen=True)
class Entrant:
    """A cell, as a search sees it. Under each of its policies it is a candidate."""

    policies: tuple[str, ...]
    problem: Hashable
    """The cells of one problem must all give the same result."""
    conditions: Hashable
    """Cells with equal conditions compete with each other. The conditions include the problem."""
    choices: tuple[tuple[str, Hashable], ...]
    """Cells of a kernel that share these are one launch, under different conditions."""
    kernel: str = ""
    variant: Hashable = ()
    """Switching variants costs time, so the cells of a variant are probed together."""
    is_present: bool = False
    always_checked: bool = False
    """Whether its first probe is checked, because no launch is known to be right."""
    is_available: bool = True


@dataclass(frozen=True)
class Probe:
    """Time a cell for some rounds, after a check under the policies in `checked`."""

    cell: int
    policies: tuple[str, ...]
    rounds: int
    checked: tuple[str, ...] = ()


@dataclass(frozen=True)
class Observation:
    """What a probe found. Plain data, so that it can be stored as a line of JSON."""

    cell: int
    status: str
    """ok, skipped or failed."""
    cause: str = ""
    reason: str = ""
    times_us: dict[str, list[float]] = field(default_factory=dict)
    checked: list[str] = field(default_factory=list)
    work: float = 1.0
    """What its times are divided by, where launches are ranked by time per unit of work."""
