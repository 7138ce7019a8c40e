"""What a search and the code that measures for it say to each other."""

from collections.abc import Hashable
from dataclasses import dataclass, field

FINALIST, LOST, OUTRANKED, UNTRIED = "finalist", "lost", "outranked", "untried"
"""What became of a candidate, besides being skipped or failing."""


@dataclass(frozen=True)
class Entrant:
    """A cell, as a search sees it. Under each of its policies it is a candidate."""

    policies: tuple[str, ...]
    problem: Hashable
    """The cells of one problem must all produce the same."""
    conditions: Hashable
    """Cells that share this compete. It includes the problem."""
    choices: tuple[tuple[str, Hashable], ...]
    """Cells of a kernel that share these are one launch, under different conditions."""
    kernel: str = ""
    variant: Hashable = ()
    """Going from one to another costs time."""
    is_present: bool = False
    always_checked: bool = False
    """Nothing says which result is right, so all must agree."""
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
    """What its times are divided by, where launches are ranked by the unit of work."""
