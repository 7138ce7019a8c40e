"""How many rounds a cell gets.

Most cells are so quiet that a few rounds settle them, while one with several modes takes hundreds.
So each replicate goes on until it has done its share towards intervals that keep clear of the
threshold. It aims at a width: it does not stop at the first verdict that lucky rounds give.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from policybench.plan.spec import Spec

Moments = NDArray[np.float64]
"""Over some rounds, the sums of products of (1, each arm's time). Those of two sets add up."""

_STANDARD_ERRORS = 4  # 2.8 make a 95% interval from five processes; the rest is for bad luck


def moments(orders: list[list[int]], times_us: list[list[float]]) -> Moments:
    rounds = np.ones((len(orders), len(orders[0]) + 1))
    rounds[np.arange(len(orders))[:, None], np.array(orders) + 1] = times_us
    return rounds.T @ rounds


def rounds_wanted(spec: Spec, done: int, seen: Moments) -> int:
    """For a replicate that has `done` rounds. `seen` covers those, and earlier replicates'."""
    arms, round_us = len(spec.arms), seen[0, 1:].sum() / seen[0, 0]
    needed = max(
        _rounds_needed(spec, ratio, scatter, seen[0, 0])
        for ratio, scatter in _against(list(spec.arms).index(spec.baseline), seen)
    )
    whole_squares = arms * math.ceil(needed / arms)
    affordable = spec.timeout * 1e6 / 4 / round_us
    # At most doubling, as an estimate from few rounds is rough.
    return int(min(whole_squares, 2 * done, spec.max_rounds, affordable))


def _against(base: int, seen: Moments) -> Iterator[tuple[float, float]]:
    """Each arm's ratio to the baseline, and that ratio's relative scatter from round to round."""
    count, sums = seen[0, 0], seen[0, 1:]
    products = seen[1:, 1:] * count / np.outer(sums, sums)
    variance = products.diagonal() - 2 * products[base] + products[base, base]
    return zip((sums / sums[base]).tolist(), np.sqrt(np.abs(variance)).tolist(), strict=True)


def _rounds_needed(spec: Spec, ratio: float, scatter: float, count: float) -> float:
    def to_fit(room: float) -> float:
        return (_STANDARD_ERRORS * scatter / max(room, 1e-6)) ** 2 / spec.replicates

    threshold = spec.threshold
    room = abs(abs(ratio - 1) - threshold)
    if room < threshold:  # noise moves a tie towards the threshold, so allow it some
        room = min(room + scatter / math.sqrt(count) / 2, threshold)
    room = min(room, 2 * threshold)  # however clear a verdict is, its size is wanted too
    needed = to_fit(max(room, threshold / 4))
    # A verdict far out of reach is not worth the rounds. Enough are left to show its modes.
    return min(needed, 4 * spec.rounds) if to_fit(room) > 1.5 * spec.max_rounds else needed
