"""How many rounds a cell gets, and whether it gets the extra replicates.

Most cells are so quiet that a few rounds settle them, while one with several modes takes hundreds.
The rule aims at an interval's width. It does not stop at the first verdict that lucky rounds give.

For each arm, from all the rounds that any replicate has timed so far:

1. `distance` is how far the ratio lies from the nearer threshold.
2. With n rounds in each of R replicates the interval reaches t * scatter / sqrt(n * R), where t is
   Student's. So n = (t * scatter / distance)^2 / R would just fit.
3. Against bad luck, it aims at an interval `allowance` times narrower. That is exact for an arm
   that needs `_TYPICAL_ROUNDS`. A quieter arm gets more to spare, and a noisier one less.
4. An arm that would need far more than `max_rounds` gets only enough to show its modes.

The cell gets what its neediest arm wants, in whole Latin squares, up to `max_rounds`.

A cell that ends unclear gets all the extra replicates, with no look in between. In a large sweep,
bad luck is cheaper to mend so than to insure against, and step 3 aims lower.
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
"""Over some rounds, the sums of products of (1, each arm's time). Those of two sets add up."""

_WIDEST_MARGIN = 0.04  # however clear a verdict is, the size of the difference is wanted too
_TYPICAL_ROUNDS = _ROUNDS_IF_HOPELESS = 32
_FEW_CELLS = 64  # their rounds cost less than their processes
_BUDGET_OF_A_TIE_S = 0.25


class _Aim(NamedTuple):
    allowance: float
    taper: float
    hopeless_beyond: float
    """Times `max_rounds`."""


_GENEROUS, _THRIFTY = _Aim(1.6, 0.8, 2.5), _Aim(1.0, 0.65, 0.8)


def moments(orders: list[list[int]], times_us: list[list[float]]) -> Moments:
    rounds = np.ones((len(orders), len(orders[0]) + 1))
    rounds[np.arange(len(orders))[:, None], np.array(orders) + 1] = times_us
    return rounds.T @ rounds


def stopping_rule(spec: Spec, replicate: int, earlier: Moments | None) -> StoppingRule:
    """An extra replicate gets as many rounds as the others had, as all count alike."""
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
            first, budget_s = min(first, len(spec.arms)), _BUDGET_OF_A_TIE_S
        if not done:
            return first
        if done >= spec.max_rounds or so_far.wall_s >= budget_s:
            return done
        seen = moments(so_far.orders, so_far.kernel_us or so_far.times_us)
        needed = _rounds_needed(spec, seen if self.earlier is None else seen + self.earlier)
        # A batch at most doubles the rounds, so extra ones stay well inside the time limit.
        return min(max(needed, spec.rounds), 2 * done)


def _rounds_needed(spec: Spec, seen: Moments) -> int:
    """For each replicate."""
    count, sums = seen[0, 0], seen[0, 1:]
    base = list(spec.arms).index(spec.baseline)
    ratios, deviations = sums / sums[base], scatters(seen, base)
    aim = _THRIFTY if spec.extra_replicates and spec.cell_count > _FEW_CELLS else _GENEROUS
    needed = max(
        _rounds_for_arm(spec, aim, ratio, scatter, error=scatter / math.sqrt(count))
        for ratio, scatter in zip(ratios.tolist(), deviations.tolist(), strict=True)
    )
    return min(len(sums) * math.ceil(needed / len(sums)), spec.max_rounds)


def scatters(seen: Moments, base: int) -> NDArray[np.float64]:
    """The standard deviation over rounds of: arm / its mean - baseline / its mean."""
    count, sums, products = seen[0, 0], seen[0, 1:], seen[1:, 1:]
    scaled = products * count / np.outer(sums, sums)  # the mean product of two such quotients
    return np.sqrt(np.abs(scaled.diagonal() - 2 * scaled[base] + scaled[base, base]))


def _rounds_for_arm(spec: Spec, aim: _Aim, ratio: float, scatter: float, error: float) -> float:
    # Step 1. Noise tends to move a tie towards the threshold, so half an error is given back.
    threshold = spec.threshold
    distance = abs(abs(ratio - 1) - threshold)
    if distance < threshold:
        distance = min(distance + error / 2, threshold)
    distance = min(max(distance, 1e-6), max(_WIDEST_MARGIN, threshold))

    # Steps 2 and 3. A ratio that sits on the threshold is not chased without end.
    def rounds_to_fit(margin: float) -> float:
        return (
            aim.allowance * errors_each_side(spec.replicates) * scatter / margin
        ) ** 2 / spec.replicates

    to_fit = rounds_to_fit(max(distance, threshold / 4))
    needed = _TYPICAL_ROUNDS * (to_fit / _TYPICAL_ROUNDS) ** aim.taper

    # Step 4.
    if rounds_to_fit(distance) > aim.hopeless_beyond * spec.max_rounds:
        return min(needed, _ROUNDS_IF_HOPELESS)
    return needed


@cache
def errors_each_side(replicates: int) -> float:
    """The standard errors on each side of an interval. One process is judged by its rounds."""
    return float(t_quantile(replicates - 1 or _TYPICAL_ROUNDS))
