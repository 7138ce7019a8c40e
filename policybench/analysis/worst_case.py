"""How a launch does under its worst conditions. It needs only NumPy, so workers can use it."""

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Codes = NDArray[np.int64]


def worst_ratios(ratios: Numbers, launches: Codes) -> Numbers:
    """For each row, the worst ratio that its launch has in any row.

    A row is a launch under one set of conditions, and its ratio is to the best time there.
    """
    worst = np.full((launches.max(initial=-1) + 1, *ratios.shape[1:]), -np.inf)
    np.maximum.at(worst, launches, ratios)
    return worst[launches]


def safest_launches(
    ratios: Numbers, launches: Codes, conditions: Codes, kernels: Codes, count: int
) -> list[int]:
    """For each kernel, the `count` launches whose worst ratio is the lowest.

    A launch counts only if it was measured under all the conditions of its kernel.
    """
    worst = worst_ratios(ratios, launches).reshape(len(launches), -1).min(axis=1, initial=np.inf)
    measured = np.bincount(launches)[launches]
    chosen = []
    for kernel in np.unique(kernels):
        is_of_kernel = kernels == kernel
        rows = np.flatnonzero(is_of_kernel & (measured == len(np.unique(conditions[is_of_kernel]))))
        in_order = launches[rows[np.argsort(worst[rows], kind="stable")]].tolist()
        chosen += list(dict.fromkeys(in_order))[:count]
    return chosen
