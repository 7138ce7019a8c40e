"""How many rounds a cell gets.

Most cells are so quiet that a few rounds settle them, while one with several modes takes hundreds.
So each replicate goes on until it has done its share towards intervals that keep clear of the
threshold. It aims at a width: it does not stop at the first verdict that lucky rounds give.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from policybench.plan.presets import CONFIDENCE
from policybench.plan.spec import Spec

Moments = NDArray[np.float64]
"""Over some rounds, the sums of products of (1, each arm's time). Those of two sets add up."""

# Against bad luck, a cell that needs `_TYPICAL` rounds aims at an interval `_ALLOWANCE` times
# narrower than it must be. That costs little in a quieter cell, so those get more of it.
_ALLOWANCE, _TYPICAL, _TAPER = 1.6, 32, 0.8
_WIDEST = 0.04  # however clear a verdict is, the size of the difference is wanted too
_OUT_OF_REACH = 2.5  # times `max_rounds`
_ROUNDS_OUT_OF_REACH = 32  # enough to show the modes


def moments(orders: list[list[int]], times_us: list[list[float]]) -> Moments:
    rounds = np.ones((len(orders), len(orders[0]) + 1))
    rounds[np.arange(len(orders))[:, None], np.array(orders) + 1] = times_us
    return rounds.T @ rounds


def rounds_wanted(spec: Spec, seen: Moments) -> int:
    """For each replicate, in whole Latin squares, going by all that has been `seen` of the cell."""
    arms, baseline = len(spec.arms), list(spec.arms).index(spec.baseline)
    needed = max(_needed(spec, *arm) for arm in _against(baseline, seen))
    return min(arms * math.ceil(needed / arms), spec.max_rounds)


def _against(base: int, seen: Moments) -> Iterator[tuple[float, float, float]]:
    """For each arm: its ratio, that ratio's scatter from round to round, and its standard error."""
    count, sums, products = seen[0, 0], seen[0, 1:], seen[1:, 1:]
    relative = products * count / np.outer(sums, sums)
    variances = relative.diagonal() - 2 * relative[base] + relative[base, base]
    for ratio, variance in zip((sums / sums[base]).tolist(), variances.tolist(), strict=True):
        yield ratio, math.sqrt(abs(variance)), math.sqrt(abs(variance) / count)


def _needed(spec: Spec, ratio: float, scatter: float, error: float) -> float:
    def to_fit(margin: float) -> float:
        return (_ALLOWANCE * _student(spec.replicates) * scatter / margin) ** 2 / spec.replicates

    room = _room(ratio, error, spec.threshold)
    needed = _TYPICAL * (to_fit(max(room, spec.threshold / 4)) / _TYPICAL) ** _TAPER
    if to_fit(room) > _OUT_OF_REACH * spec.max_rounds:
        return min(needed, _ROUNDS_OUT_OF_REACH)
    return needed


@cache
def _student(replicates: int) -> float:
    """The standard errors on each side of an interval. One process is judged by its rounds."""
    return float(stdtrit(replicates - 1 or _TYPICAL, (1 + CONFIDENCE) / 2))


def _room(ratio: float, error: float, threshold: float) -> float:
    """How far the interval may reach from the ratio, for a clear verdict."""
    room = abs(abs(ratio - 1) - threshold)
    if room < threshold:  # noise tends to move a tie towards the threshold, so allow for some
        room = min(room + error / 2, threshold)
    return min(max(room, 1e-6), max(_WIDEST, threshold))
