"""How many rounds each arm of a cell gets, and whether the cell gets the extra replicates.

Most cells are so quiet that a few rounds settle them, while one with several modes takes hundreds.
The rule aims at an interval's width. It does not stop at the first verdict that lucky rounds give.

For each arm, from all the rounds that any replicate has timed so far:

1. `distance` is how far the ratio lies from the nearer threshold.
2. With n rounds in each of R replicates the interval reaches t * scatter / sqrt(n * R), where t is
   Student's. So n = (t * scatter / distance)^2 / R would just fit.
3. To allow for chance, the rule aims at an interval `allowance` times narrower. That is exact for
   an arm that needs `_TYPICAL_ROUNDS`. A quieter arm gets a larger margin, a noisier one a smaller.
4. An arm that would need far more than `max_rounds` gets only enough for its modes and its mean.

Each arm gets the rounds that it needs, up to `max_rounds`. The baseline is in every round, and the
control stops by the same rule as a policy.

A cell that ends unclear gets all the extra replicates, and is not judged between them. In a large
sweep that costs less than giving every cell more rounds, so step 3 uses a smaller allowance.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policybench.analysis.statistics.core import t_quantile
from policybench.measuring.rounds import Exactly, Rounds, StoppingRule
from policybench.model.measurement import times_by_arm
from policybench.model.spec import Spec

Moments = NDArray[np.float64]
"""For each arm, the sums of products of (1, the baseline's time, its own) over its rounds.

Moments can be added.
"""

_WIDEST_MARGIN = 0.04  # however clear a verdict is, the size of the difference is wanted too
_TYPICAL_ROUNDS = 32
_GIVE_UP_BEYOND = 2.5  # times `max_rounds`
_FEW_CELLS = 64  # up to this many, more rounds cost less than more processes
_TIE_BUDGET_S = 0.25


class _Precision(NamedTuple):
    allowance: float
    taper: float
    rounds_after_giving_up: int


_STRICT, _RELAXED = _Precision(1.6, 0.8, 32), _Precision(1.45, 0.65, 96)


def moments(spec: Spec, orders: list[list[int]], times_us: list[list[float]]) -> Moments:
    by_arm = times_by_arm(orders, times_us, len(spec.arms)).T
    terms = np.ones((*by_arm.shape, 3))
    terms[..., 1], terms[..., 2] = by_arm[_baseline(spec)], by_arm
    terms[np.isnan(by_arm)] = 0
    return terms.transpose(0, 2, 1) @ terms


def _baseline(spec: Spec) -> int:
    return list(spec.arms).index(spec.baseline)


def stopping_rule(spec: Spec, t: float, replicate: int, earlier: Moments | None) -> StoppingRule:
    """The rule for one replicate. An extra one gets the others' mean number of rounds.

    Every replicate has the same weight in a verdict. `t` is the spec's `half_width_in_errors`.
    """
    if earlier is None or replicate < spec.replicates:
        return UntilClear(spec, t, earlier)
    return Exactly(_in_whole_squares(spec, (earlier[:, 0, 0] / replicate).tolist()))


def _in_whole_squares(spec: Spec, rounds: list[float]) -> list[int]:
    arms = len(spec.arms)
    counts = [min(arms * math.ceil(each / arms), spec.max_rounds) for each in rounds]
    counts[_baseline(spec)] = max(counts)
    return counts


@dataclass(frozen=True, eq=False)
class UntilClear:
    spec: Spec
    t: float
    earlier: Moments | None
    """What other replicates saw of the cell."""

    def rounds_wanted(self, so_far: Rounds, expects_a_tie: bool) -> list[int] | int:
        spec, done = self.spec, so_far.tried[_baseline(self.spec)]
        first, budget_s = spec.rounds, spec.timeout / 6
        if expects_a_tie and spec.max_rounds > spec.rounds:
            # One Latin square, and more only while that is cheap.
            first, budget_s = min(first, len(spec.arms)), _TIE_BUDGET_S
        if not done:
            return first
        if done >= spec.max_rounds or so_far.wall_s >= budget_s:
            return 0
        seen = moments(spec, so_far.orders, so_far.kernel_us or so_far.times_us)
        needed = _rounds_needed(spec, self.t, seen if self.earlier is None else seen + self.earlier)
        # A batch at most doubles the rounds, so extra ones stay well inside the time limit.
        return [min(max(each, spec.rounds), 2 * done) for each in needed]


def _rounds_needed(spec: Spec, t: float, seen: Moments) -> list[int]:
    """How many rounds of each arm a replicate needs."""
    ratios, deviations = seen[:, 0, 2] / seen[:, 0, 1], scatters(seen)
    errors = deviations / np.sqrt(seen[:, 0, 0])
    precision = _RELAXED if spec.extra_replicates and spec.cell_count > _FEW_CELLS else _STRICT
    figures = zip(ratios.tolist(), deviations.tolist(), errors.tolist(), strict=True)
    return _in_whole_squares(spec, [_rounds_for_arm(spec, t, precision, *own) for own in figures])


def scatters(seen: Moments) -> NDArray[np.float64]:
    """For each arm, the standard deviation over rounds of: it / its mean - baseline / its mean."""
    count, base, own = seen[:, 0].T
    squares = seen[:, 2, 2] / own**2 - 2 * seen[:, 1, 2] / (own * base) + seen[:, 1, 1] / base**2
    return np.sqrt(np.abs(count * squares))


def _rounds_for_arm(
    spec: Spec, t: float, precision: _Precision, ratio: float, scatter: float, error: float
) -> float:
    # Step 1. Noise tends to move a tie towards the threshold, so half an error is added back.
    threshold = spec.threshold
    distance = abs(abs(ratio - 1) - threshold)
    if distance < threshold:
        distance = min(distance + error / 2, threshold)
    distance = min(max(distance, 1e-6), max(_WIDEST_MARGIN, threshold))

    # Steps 2 and 3. The lower bound limits the rounds of a ratio that sits on the threshold.
    def rounds_to_fit(margin: float) -> float:
        return (precision.allowance * t * scatter / margin) ** 2 / spec.replicates

    to_fit = rounds_to_fit(max(distance, threshold / 4))
    needed = _TYPICAL_ROUNDS * (to_fit / _TYPICAL_ROUNDS) ** precision.taper

    # Step 4.
    if rounds_to_fit(distance) > _GIVE_UP_BEYOND * spec.max_rounds:
        return min(needed, precision.rounds_after_giving_up)
    return needed


def half_width_in_errors(replicates: int) -> float:
    """An interval's half-width, in standard errors. One process is judged by its rounds."""
    return float(t_quantile(replicates - 1 or _TYPICAL_ROUNDS))
