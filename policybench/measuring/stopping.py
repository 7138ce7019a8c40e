"""How many rounds a cell gets, and whether it gets the extra replicates.

Most cells are so quiet that a few rounds settle them, while one with several modes takes hundreds.
The rule aims at an interval's width. It does not stop at the first verdict that lucky rounds give.

For each arm, from all the rounds that any replicate has timed so far:

1. `room` is how far the interval may reach from the ratio before it touches a threshold.
2. With n rounds in each of R replicates the interval reaches t * scatter / sqrt(n * R), where t is
   Student's. So n = (t * scatter / room)^2 / R would just fit.
3. Against bad luck, it aims at an interval `allowance` times narrower. That is exact for an arm
   that needs `_TYPICAL_ROUNDS`. A quieter arm gets more to spare, and a noisier one less.
4. An arm that would need far more than `max_rounds` gets only enough to show its modes.

The cell gets what its neediest arm wants, in whole Latin squares, up to `max_rounds`.

A cell that ends unclear gets all the extra replicates, with no look in between. In a large sweep,
bad luck is cheaper to mend so than to insure against, and step 3 aims lower.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from policybench.model.presets import CONFIDENCE
from policybench.model.spec import Spec

Moments = NDArray[np.float64]
"""Over some rounds, the sums of products of (1, each arm's time). Those of two sets add up."""

_WIDEST_ROOM = 0.04  # however clear a verdict is, the size of the difference is wanted too
_TYPICAL_ROUNDS = _ROUNDS_OUT_OF_REACH = 32
_FEW_CELLS = 64  # their rounds cost less than their processes
_HOPELESS = 0.5  # a ratio this near the threshold, in half-widths of its interval, stays unclear


class _Aim(NamedTuple):
    allowance: float
    taper: float
    out_of_reach: float
    """Times `max_rounds`."""


_GENEROUS, _THRIFTY = _Aim(1.6, 0.8, 2.5), _Aim(1.0, 0.65, 0.8)


def moments(orders: list[list[int]], times_us: list[list[float]]) -> Moments:
    rounds = np.ones((len(orders), len(orders[0]) + 1))
    rounds[np.arange(len(orders))[:, None], np.array(orders) + 1] = times_us
    return rounds.T @ rounds


def rounds_wanted(spec: Spec, seen: Moments) -> int:
    """For each replicate."""
    count, sums = seen[0, 0], seen[0, 1:]
    base = list(spec.arms).index(spec.baseline)
    ratios, scatters = sums / sums[base], _scatters(seen, base)
    aim = _THRIFTY if spec.extra_replicates and spec.cell_count > _FEW_CELLS else _GENEROUS
    needed = max(
        _rounds_for_arm(spec, aim, ratio, scatter, error=scatter / math.sqrt(count))
        for ratio, scatter in zip(ratios.tolist(), scatters.tolist(), strict=True)
    )
    return min(len(sums) * math.ceil(needed / len(sums)), spec.max_rounds)


def is_unsettled(spec: Spec, replicates: Sequence[Moments]) -> bool:
    """Whether an arm is unclear, by a verdict's interval, and more processes might settle it."""
    base, count = list(spec.arms).index(spec.baseline), len(replicates)
    means = np.array([each[0, 1:] / each[0, 0] for each in replicates])
    mean = means.mean(axis=0)
    within = sum(_scatters(each, base) ** 2 / max(each[0, 0] - 1, 1) for each in replicates) / count
    between = (means / mean - means[:, [base]] / mean[base]).var(axis=0, ddof=min(1, count - 1))
    reach = student(count) * np.sqrt(np.maximum(between, within) / count)
    edges = np.log([[1 - spec.threshold], [1 + spec.threshold]])
    room = np.abs(np.log(mean / mean[base]) - edges).min(axis=0)
    # With few processes, a hopeless look may itself be bad luck.
    is_in_reach = (room > _HOPELESS * reach) | (count < 5)
    return bool(((room < reach) & is_in_reach).any())


def for_extra_replicate(spec: Spec, seen: Moments, replicate: int) -> Spec:
    """It gets as many rounds as the others had. Each process counts alike in the mean."""
    arms = len(spec.arms)
    rounds = min(arms * math.ceil(seen[0, 0] / replicate / arms), spec.max_rounds)
    return replace(spec, rounds=rounds, max_rounds=rounds)


def _scatters(seen: Moments, base: int) -> NDArray[np.float64]:
    """The standard deviation over rounds of: arm / its mean - baseline / its mean."""
    count, sums, products = seen[0, 0], seen[0, 1:], seen[1:, 1:]
    scaled = products * count / np.outer(sums, sums)  # the mean product of two such quotients
    return np.sqrt(np.abs(scaled.diagonal() - 2 * scaled[base] + scaled[base, base]))


def _rounds_for_arm(spec: Spec, aim: _Aim, ratio: float, scatter: float, error: float) -> float:
    # Step 1. Noise tends to move a tie towards the threshold, so half an error is given back.
    threshold = spec.threshold
    room = abs(abs(ratio - 1) - threshold)
    if room < threshold:
        room = min(room + error / 2, threshold)
    room = min(max(room, 1e-6), max(_WIDEST_ROOM, threshold))

    # Steps 2 and 3. A ratio that sits on the threshold is not chased without end.
    def rounds_to_fit(reach: float) -> float:
        return (aim.allowance * student(spec.replicates) * scatter / reach) ** 2 / spec.replicates

    to_fit = rounds_to_fit(max(room, threshold / 4))
    needed = _TYPICAL_ROUNDS * (to_fit / _TYPICAL_ROUNDS) ** aim.taper

    # Step 4.
    if rounds_to_fit(room) > aim.out_of_reach * spec.max_rounds:
        return min(needed, _ROUNDS_OUT_OF_REACH)
    return needed


@cache
def student(replicates: int) -> float:
    """The standard errors on each side of an interval. One process is judged by its rounds."""
    return float(stdtrit(replicates - 1 or _TYPICAL_ROUNDS, (1 + CONFIDENCE) / 2))
