"""Round numbers for a tree's splits."""

import math
from collections.abc import Iterator
from typing import Any

_FURTHEST_MOVE = 1 / 8


def between(low: Any, high: Any) -> int | float | str:
    """The roundest number in the middle half of the gap between the two sides."""
    if low.dtype == object:
        return str(low[0])
    last, first = low.max().item(), high.min().item()
    quarter = (first - last) / 4
    for power in range(62, -1, -1):
        multiple = math.ceil((last + quarter - 0.5 * isinstance(last, int)) / 2**power) * 2**power
        if last <= multiple <= first - quarter:
            return multiple
    return (last + first) / 2


def rounder_than(threshold: int | float | str) -> Iterator[int]:
    """The numbers just below it that are multiples of a higher power of two, the roundest first.

    Rounding up would take a round size, which programs use most, to the other side.
    """
    if isinstance(threshold, int):
        multiples = (threshold >> power << power for power in range(62, 0, -1))
        least = (1 - _FURTHEST_MOVE) * threshold
        yield from (each for each in dict.fromkeys(multiples) if least <= each < threshold)
