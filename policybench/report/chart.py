"""A chart as a table of marks. A page draws it as SVG, and `figures/marks.py` with matplotlib."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np

BLUE, RED, GREY = "#0072B2", "#D55E00", "#8b949e"
VERDICT_COLOURS = {"faster": BLUE, "slower": RED, "same": GREY, "unclear": GREY}
PALETTE = (
    *(BLUE, "#E69F00", "#009E73", "#CC79A7", RED, "#56B4E9"),
    *("#8a63d2", "#a6761d", "#84b81f", "#e7298a", "#17becf", "#6b6b6b"),
)
"""It begins with Okabe and Ito's colours, which colour-blind readers can tell apart."""
_POLICY_COLOURS = {
    "DEFAULT": "#6b6b6b",
    "SPREAD": "#E69F00",
    "LOAD_BALANCING": BLUE,
    "UNSET": "#CC79A7",
    "CONTROL": "#009E73",
}
_TICK_COUNT, _MOST_TICKS = 4, 6


def policy_colour(policy: str) -> str:
    return _POLICY_COLOURS.get(policy) or PALETTE[4 + zlib.crc32(policy.encode()) % 7]


class Mark(NamedTuple):
    """A dot at (x, y), or a line or a box from there to (x_end, y_end)."""

    kind: Literal["dot", "line", "box"]
    x: float
    y: float
    colour: str
    x_end: float = math.nan
    y_end: float = math.nan
    title: str = ""
    size: float = 3
    """A dot's radius or a line's width, in pixels."""
    opacity: float = 1


@dataclass(frozen=True)
class Scale:
    label: str
    start: float
    end: float
    ticks: Mapping[float, str]
    is_log: bool = False
    has_rows: bool = False

    @classmethod
    def over(cls, label: str, values: Iterable[float], is_log: bool = False) -> Self:
        """From the least value to the greatest."""
        listed = list(values) or [1.0]
        start = min(listed)
        end = max(listed)
        if start == end:
            start -= abs(start) / 200
            end += abs(end) / 200 or 1
        is_wide = is_log and end > 4 * start
        step = 10 ** math.floor(math.log10((end - start) / _TICK_COUNT))
        step *= next(k for k in (1, 2, 5, 10) if (end - start) / (k * step) <= _MOST_TICKS - 1)
        places = [step * k for k in range(math.ceil(start / step), math.floor(end / step) + 1)]
        if is_wide:
            powers = range(math.floor(math.log10(start)), math.ceil(math.log10(end)) + 1)
            places = [k * 10.0**p for p in powers for k in (1, 2, 5) if start <= k * 10.0**p <= end]
        return cls(label, start, end, _ticks(places), is_log)

    @classmethod
    def of_sizes(cls, label: str, sizes: Iterable[float]) -> Self:
        """Logarithmic where the sizes are nearer a geometric series than an arithmetic one."""
        known = np.unique(np.array(list(sizes), float))
        is_log = (
            len(known) > 2 and known[0] > 0 and np.median(known) < np.mean(known[[0, -1]]) * 0.85
        )
        scale = cls.over(label, known, bool(is_log))
        powers = [2.0**p for p in range(64) if known[0] <= 2.0**p <= known[-1]]
        if is_log and len(powers) > 2:
            return replace(scale, ticks=_ticks(powers))
        return replace(scale, ticks=_ticks(known.tolist())) if len(known) <= _TICK_COUNT else scale

    @classmethod
    def of_rows(cls, names: Sequence[str]) -> Self:
        """Row n is at n, and the first is at the top."""
        return cls("", len(names) - 0.5, -0.5, dict(enumerate(names)), has_rows=True)

    def percent(self, value: float) -> float:
        """How far along the scale a value lies."""
        points = np.array([value, self.start, self.end], float)
        value, start, end = np.log(points) if self.is_log else points
        return round(100 * float(np.clip((value - start) / (end - start), 0, 1)), 2)


def _ticks(places: Sequence[float]) -> dict[float, str]:
    every = math.ceil(len(places) / _MOST_TICKS) or 1
    return {place: f"{place:,.10g}" for place in places[::every]}


@dataclass(frozen=True, eq=False)
class Chart:
    caption: str
    x: Scale
    y: Scale
    marks: Sequence[Mark]
    legend: Mapping[str, str] = field(default_factory=dict)
    """The colour of each name."""


def strip_chart(
    caption: str, axis: str, rows: Mapping[str, Sequence[Mark]], including: Sequence[float] = ()
) -> Chart:
    """Rows of dots along one logarithmic axis, which reaches the values in `including` too."""
    marks = [dot._replace(y=place) for place, dots in enumerate(rows.values()) for dot in dots]
    marks.sort(key=lambda dot: dot.size)
    x = Scale.over(axis, [*including, *(dot.x for dot in marks)], is_log=True)
    return Chart(caption, x, Scale.of_rows([*rows]), marks)


def dot(value: float, verdict: str, title: str, size: float = 3) -> Mark:
    """For a `strip_chart`."""
    return Mark("dot", float(value), 0, VERDICT_COLOURS[verdict], title=title, size=size)
