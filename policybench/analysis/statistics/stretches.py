"""Divide a row of noisy values into stretches that each have one level."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_LONGEST = 512  # values in a stretch, which bounds the time that the search takes
_NEIGHBOURS, _BORROWED_DEGREES = 9, 6


def steadied(variances: Floats, degrees_of_freedom: Floats) -> Floats:
    """A variance from a few rounds is unreliable, so each is drawn toward its neighbours'."""
    degrees = np.where(np.isnan(variances), 0, degrees_of_freedom)
    squares = np.nan_to_num(variances) * degrees

    def around(values: Floats) -> Floats:
        sums = np.convolve(values, np.ones(_NEIGHBOURS))
        return sums[_NEIGHBOURS // 2 :][: len(values)] + values.mean() / _NEIGHBOURS

    if not degrees.any():
        return np.full(len(variances), np.nan)
    nearby = around(squares) / around(degrees)
    return (squares + _BORROWED_DEGREES * nearby) / (degrees + _BORROWED_DEGREES)


def stretches(values: Floats, variances: Floats, break_costs: Floats) -> list[range]:
    """The division with the least chi-square, where a break before a value adds its cost."""
    weights, totals = (np.append(0, np.cumsum(each / variances)) for each in (1, values))
    best, starts = np.zeros(len(values) + 1), np.zeros(len(values) + 1, int)
    for end in range(1, len(values) + 1):
        start = np.arange(max(0, end - _LONGEST), end)
        explained = (totals[end] - totals[start]) ** 2 / (weights[end] - weights[start])
        scores = best[start] + explained - np.where(start, break_costs[start], 0)
        best[end], starts[end] = scores.max(), start[scores.argmax()]
    found, end = [], len(values)
    while end:
        found.append(range(starts[end], end))
        end = starts[end]
    return found[::-1]
