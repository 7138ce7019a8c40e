"""How many rounds a cell gets, and whether it gets the extra replicates.

Most cells are so quiet that a few rounds settle them, while one with several modes takes hundreds.
The rule aims at an interval's width. It does not stop at the first verdict that lucky rounds give.

For each arm, from all the rounds that any replicate has timed so far:

1. `distance` is how far the ratio lies from the nearer threshold.
2. With n rounds in each of R replicates the interval reaches t * scatter / sqrt(n * R), where t is
   Student's. So n = (t * scatter / distance)^2 / R would just fit.
3. To allow for chance, the rule aims at an interval `allowance` times narrower. That is exact for
   an arm that needs `_TYPICAL_ROUNDS`. A quieter arm gets a larger margin, a noisier one a smaller.
4. An arm that would need far more than `max_rounds` gets only enough to show its modes.

The cell gets the most rounds that any arm needs, in whole Latin squares, up to `max_rounds`.

A cell that ends unclear gets all the extra replicates, and is not judged between them. In a large
sweep that costs less than giving every cell more rounds, so step 3 uses a smaller allowance.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policybench.analysis.statistics.core import t_quantile
from policybench.measuring.rounds import Exactly, Rounds, StoppingRule
from policybench.model.spec import Spec

Moments = NDArray[np.float64]
"""The sums of products of (1, each arm's time) over some rounds. Moments can be added."""

_WIDEST_MARGIN = 0.04  # however clear a verdict is, the size of the difference is wanted too
_TYPICAL_ROUNDS = _ROUNDS_AFTER_GIVING_UP = 32
_FEW_CELLS = 64  # up to this many, more rounds cost less than more processes
_TIE_BUDGET_S = 0.25


class _Precision(NamedTuple):
    allowance: float
    taper: float
    give_up_beyond: float
    """An arm that needs more than this multiple of `max_rounds` is given up on."""


_STRICT, _RELAXED = _Precision(1.6, 0.8, 2.5), _Precision(1.0, 0.65, 0.8)


def moments(orders: list[list[int]], times_us: list[list[float]]) -> Moments:
    rounds = np.ones((len(orders), len(orders[0]) + 1))
    rounds[np.arange(len(orders))[:, None], np.array(orders) + 1] = times_us
    return rounds.T @ rounds


def stopping_rule(spec: Spec, replicate: int, earlier: Moments | None) -> StoppingRule:
    """The rule for one replicate. An extra one gets the others' mean number of rounds.

    Every replicate has the same weight in a verdict.
    """
    if earlier is None or replicate < spec.replicates:
        return UntilClear(spec, earlier)
    arms = len(spec.arms)
    return Exactly(min(arms * math.ceil(earlier[0, 0] / replicate / arms), spec.max_rounds))


@dataclass(frozen=True, eq=False)
class UntilClear:
    spec: Spec
    earlier: Moments | None
    """What other replicates saw of the cell."""

    def rounds_wanted(self, so_far: Rounds, expects_a_tie: bool) -> int:
        spec, done = self.spec, so_far.tried
        first, budget_s = spec.rounds, spec.timeout / 6
        if expects_a_tie and spec.max_rounds > spec.rounds:
            # One Latin square, and more only while that is cheap.
            first, budget_s = min(first, len(spec.arms)), _TIE_BUDGET_S
        if not done:
            return first
        if done >= spec.max_rounds or so_far.wall_s >= budget_s:
            return done
        seen = moments(so_far.orders, so_far.kernel_us or so_far.times_us)
        needed = _rounds_needed(spec, seen if self.earlier is None else seen + self.earlier)
        # A batch at most doubles the rounds, so extra ones stay well inside the time limit.
        return min(max(needed, spec.rounds), 2 * done)


def _rounds_needed(spec: Spec, seen: Moments) -> int:
    """How many rounds each replicate needs."""
    count, sums = seen[0, 0], seen[0, 1:]
    base = list(spec.arms).index(spec.baseline)
    ratios, deviations = sums / sums[base], scatters(seen, base)
    precision = _RELAXED if spec.extra_replicates and spec.cell_count > _FEW_CELLS else _STRICT
    needed = max(
        _rounds_for_arm(spec, precision, ratio, scatter, error=scatter / math.sqrt(count))
        for ratio, scatter in zip(ratios.tolist(), deviations.tolist(), strict=True)
    )
    return min(len(sums) * math.ceil(needed / len(sums)), spec.max_rounds)


def scatters(seen: Moments, base: int) -> NDArray[np.float64]:
    """The standard deviation over rounds of: arm / its mean - baseline / its mean."""
    count, sums, products = seen[0, 0], seen[0, 1:], seen[1:, 1:]
    scaled = products * count / np.outer(sums, sums)  # the mean product of two such quotients
    return np.sqrt(np.abs(scaled.diagonal() - 2 * scaled[base] + scaled[base, base]))


def _rounds_for_arm(
    spec: Spec, precision: _Precision, ratio: float, scatter: float, error: float
) -> float:
    # Step 1. Noise tends to move a tie towards the threshold, so half an error is added back.
    threshold = spec.threshold
    distance = abs(abs(ratio - 1) - threshold)
    if distance < threshold:
        distance = min(distance + error / 2, threshold)
    distance = min(max(distance, 1e-6), max(_WIDEST_MARGIN, threshold))

    # Steps 2 and 3. The lower bound limits the rounds of a ratio that sits on the threshold.
    def rounds_to_fit(margin: float) -> float:
        return (
            precision.allowance * half_width_in_errors(spec.replicates) * scatter / margin
        ) ** 2 / spec.replicates

    to_fit = rounds_to_fit(max(distance, threshold / 4))
    needed = _TYPICAL_ROUNDS * (to_fit / _TYPICAL_ROUNDS) ** precision.taper

    # Step 4.
    if rounds_to_fit(distance) > precision.give_up_beyond * spec.max_rounds:
        return min(needed, _ROUNDS_AFTER_GIVING_UP)
    return needed


@cache
def half_width_in_errors(replicates: int) -> float:
    """An interval's half-width, in standard errors. One process is judged by its rounds."""
    return float(t_quantile(replicates - 1 or _TYPICAL_ROUNDS))
