"""Divide a row of noisy values into parts that each have one level."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def split_at_change_points(
    values: Floats, variances: Floats, penalties: Floats, shortest: int = 1, longest: int = 10**9
) -> list[range]:
    """The division with the least chi-square, where a break before a value adds its penalty.

    This is optimal partitioning. ruptures has it, but without weights or a penalty for each place.
    """
    weights = np.append(0, np.cumsum(1 / variances))
    totals = np.append(0, np.cumsum(values / variances))
    best = np.append(0, np.full(len(values), -np.inf))
    starts = np.zeros(len(values) + 1, int)
    for end in range(shortest, len(values) + 1):
        start = np.arange(max(0, end - longest), end - shortest + 1)
        explained = (totals[end] - totals[start]) ** 2 / (weights[end] - weights[start])
        scores = best[start] + explained - np.where(start, penalties[start], 0)
        best[end] = scores.max()
        starts[end] = start[scores.argmax()]

    parts = []
    end = len(values)
    while end:
        parts.append(range(starts[end], end))
        end = int(starts[end])
    return parts[::-1]
