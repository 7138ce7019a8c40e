"""How many rounds each arm of a cell gets.

Most cells are so quiet that a few rounds settle them, while one with several modes takes hundreds.
The rule aims at an interval's width. It does not stop at the first verdict that lucky rounds give.

For each arm, from all the rounds that any replicate has timed so far:

1. `distance` is how far the ratio lies from the nearer threshold.
2. With n rounds in each of R replicates the interval reaches t * scatter / sqrt(n * R), where t is
   Student's. So n = (t * scatter / distance)^2 / R would just fit, and the rule leaves some room.
3. If that is over `max_rounds`, the ratio lies on the threshold or the arm is very noisy. It then
   gets only enough rounds to say roughly where it lies.

The baseline is in every round. In a large sweep, only a sample of the cells has a control.
"""

import math
import random
from dataclasses import dataclass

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

_WIDEST_MARGIN = 0.08  # however clear a verdict is, the size of the difference is wanted too
_ROUNDS_AFTER_GIVING_UP = 24
_FEW_CELLS, _CONTROL_ONE_IN = 64, 4
_TIE_BUDGET_S = 0.25


def moments(spec: Spec, orders: list[list[int]], times_us: list[list[float]]) -> Moments:
    by_arm = times_by_arm(orders, times_us, len(spec.arms)).T
    terms = np.ones((*by_arm.shape, 3))
    terms[..., 1] = by_arm[_baseline(spec)]
    terms[..., 2] = by_arm
    terms[np.isnan(by_arm)] = 0
    return terms.transpose(0, 2, 1) @ terms


def _baseline(spec: Spec) -> int:
    return list(spec.arms).index(spec.baseline)


def arm_count(spec: Spec, cell: int, cell_count: int) -> int:
    """The control is the last arm. Exact rounds are for every arm of every cell."""
    is_sampled = cell_count > _FEW_CELLS and spec.max_rounds > spec.rounds and spec.policy[1:]
    lacks_control = is_sampled and random.Random(f"{spec.seed} {cell}").randrange(_CONTROL_ONE_IN)
    return len(spec.arms) - bool(lacks_control)


def stopping_rule(
    spec: Spec, t: float, replicate: int, earlier: Moments | None, arms: int
) -> StoppingRule:
    """The rule for one replicate. An extra one gets the others' mean number of rounds.

    Every replicate has the same weight in a verdict. `t` is the spec's `half_width_in_errors`.
    """
    if earlier is None or replicate < spec.replicates:
        return UntilClear(spec, t, earlier, arms)
    return Exactly(_with_baseline(spec, (earlier[:arms, 0, 0] / replicate).tolist()))


def _with_baseline(spec: Spec, rounds: list[float]) -> list[int]:
    """In even numbers, so that an arm that goes on alone is first as often as the baseline."""
    counts = [min(2 * math.ceil(each / 2), spec.max_rounds) for each in rounds]
    counts[_baseline(spec)] = max(counts)
    return counts


@dataclass(frozen=True, eq=False)
class UntilClear:
    spec: Spec
    t: float
    earlier: Moments | None
    """What other replicates saw of the cell."""
    arms: int

    def rounds_wanted(self, so_far: Rounds, expects_a_tie: bool) -> list[int] | int:
        spec = self.spec
        done = so_far.tried[_baseline(spec)]
        first = spec.rounds
        budget_s = spec.timeout / 6
        if expects_a_tie and spec.max_rounds > spec.rounds:
            # One Latin square, and more only while that is cheap.
            first = min(first, self.arms)
            budget_s = _TIE_BUDGET_S
        if not done:
            return first
        if done >= spec.max_rounds or so_far.wall_s >= budget_s:
            return 0
        seen = moments(spec, so_far.orders, so_far.kernel_us or so_far.times_us)
        seen = (seen if self.earlier is None else seen + self.earlier)[: self.arms]
        ratios = seen[:, 0, 2] / seen[:, 0, 1]
        figures = zip(ratios.tolist(), scatters(seen).tolist(), seen[:, 0, 0].tolist(), strict=True)
        needed = _with_baseline(spec, [self._rounds_for_arm(*of_arm) for of_arm in figures])
        # A batch at most doubles the rounds, so extra ones stay well inside the time limit.
        return [min(max(each, spec.rounds), 2 * done) for each in needed]

    def _rounds_for_arm(self, ratio: float, scatter: float, count: float) -> float:
        threshold = self.spec.threshold
        distance = abs(abs(ratio - 1) - threshold)
        if distance < threshold:  # noise tends to move a tie towards the threshold
            distance = min(distance + scatter / math.sqrt(count) / 2, threshold)
        distance = min(max(distance, 1e-6), max(_WIDEST_MARGIN, threshold))

        def rounds_to_fit(margin: float) -> float:
            return (self.t * scatter / margin) ** 2 / self.spec.replicates

        # An interval of just that width would fit only half of the time, and a scatter from few
        # rounds may be too low.
        room = (1.3 + 3 / math.sqrt(count)) ** 2
        if rounds_to_fit(distance) <= self.spec.max_rounds:
            return room * rounds_to_fit(distance)
        return min(room * rounds_to_fit(max(threshold, 0.01) / 2), _ROUNDS_AFTER_GIVING_UP)


def scatters(seen: Moments) -> NDArray[np.float64]:
    """For each arm, the standard deviation over rounds of: it / its mean - baseline / its mean."""
    count, base, arm = seen[:, 0].T
    squares = seen[:, 2, 2] / arm**2 - 2 * seen[:, 1, 2] / (arm * base) + seen[:, 1, 1] / base**2
    return np.sqrt(np.abs(count * squares))


def half_width_in_errors(replicates: int) -> float:
    """An interval's half-width, in standard errors. One process is judged by its rounds."""
    return float(t_quantile(replicates - 1 or _ROUNDS_AFTER_GIVING_UP))
