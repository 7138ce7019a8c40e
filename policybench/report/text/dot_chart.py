"""Rows of dots along one axis, for a page or a figure."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Dot(NamedTuple):
    value: float
    style: str
    """faster, slower, same or unclear, which say how it is coloured."""
    title: str
    is_large: bool = False


@dataclass(frozen=True, eq=False)
class DotChart:
    caption: str
    axis: str
    rows: list[tuple[str, list[Dot]]]

    @cached_property
    def ticks(self) -> list[float]:
        """Evenly spaced on a logarithmic axis, from the lowest value to the highest."""
        values = [dot.value for _, dots in self.rows for dot in dots] or [1.0]
        return np.geomspace(min(values) * 0.995, max(values) * 1.005, 4).tolist()

    def across(self, value: float) -> float:
        """In percent of the width."""
        low, *_, high = self.ticks
        return round(100 * math.log(value / low) / math.log(high / low), 2)

    def label(self, value: float) -> str:
        step = self.ticks[1] - self.ticks[0]
        return f"{value:,.{max(0, 1 - math.floor(math.log10(step)))}f}"
