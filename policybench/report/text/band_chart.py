"""A policy's ratio against the grid, with its bands: for a terminal, a page or a figure."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_MARGIN = 9
_LEAST_SPREAD = 0.05


@dataclass(frozen=True, eq=False)
class BandChart:
    caption: str
    unit: str
    points: list[tuple[int, float]]
    """Each shape's size and ratio, by size."""
    levels: list[tuple[int, int, float]]
    """Each band's first and last size, and its ratio."""
    rules: list[tuple[int, int]]

    @cached_property
    def ticks(self) -> list[float]:
        """The lowest ratio drawn, 1, and the highest. A few stray shapes do not set the scale."""
        low, high = np.quantile([ratio for _, ratio in self.points], [0.05, 0.95])
        ruled = [ratio for first, last, ratio in self.levels if (first, last) in self.rules]
        low = min(low, 1, *ruled) - _LEAST_SPREAD
        return [max(float(low), 0), 1, float(max(high, 1) + _LEAST_SPREAD)]

    def across(self, size: int) -> float:
        """In percent of the width, as `down` is of the height."""
        first, last = self.points[0][0], self.points[-1][0]
        return round(100 * (size - first) / max(last - first, 1), 2)

    def down(self, ratio: float) -> float:
        low, _, high = self.ticks
        return round(100 * float(np.clip((high - ratio) / (high - low), 0, 1)), 2)

    def as_text(self, width: int, is_ascii: bool) -> list[str]:
        """A bar is as high as its band's ratio, and a rule has a mark under it."""
        bars, count = _ASCII_BARS if is_ascii else _BARS, max(width - _MARGIN - 1, 20)
        heights, marks = [" "] * count, [" "] * count
        for first, last, ratio in sorted(self.levels, key=lambda each: each[:2] in self.rules):
            start, end = (round(self.across(size) / 100 * (count - 1)) for size in (first, last))
            for column in range(start, end + 1):
                heights[column] = bars[round((1 - self.down(ratio) / 100) * (len(bars) - 1))]
                marks[column] = "^" if (first, last) in self.rules else " "
        low, _, high = self.ticks
        ends = f"{self.points[0][0]:,}", f"{self.points[-1][0]:,}"
        legend = f"{self.unit} (ratio {bars[0]} {low:.2f} to {bars[-1]} {high:.2f})"
        axis = ends[0] + legend.center(count - len("".join(ends))) + ends[1]
        rows = [("ratio", "".join(heights)), ("rules", "".join(marks)), ("", axis)]
        return [f"{label:>{_MARGIN - 2}}  {row}".rstrip() for label, row in rows if row.strip()]
