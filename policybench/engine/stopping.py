"""How many rounds a cell gets.

Most cells are so quiet that a few rounds settle them, while one with several modes takes hundreds.
So each replicate goes on until it has done its share towards intervals that keep clear of the
threshold. It aims at a width. It never looks at a verdict, which lucky rounds could tip.
"""

import math

import numpy as np
from numpy.typing import NDArray

from policybench.plan.spec import Spec

Moments = NDArray[np.float64]
"""Over some rounds, the sums of products of (1, each arm's time). Those of two sets add up."""

_STANDARD_ERRORS = 4  # 2.8 make a 95% interval from five processes; the rest is for bad luck
_GROWTH = 4


def moments(orders: list[list[int]], times_us: list[list[float]]) -> Moments:
    rounds = np.ones((len(orders), len(orders[0]) + 1))
    np.put_along_axis(rounds[:, 1:], np.array(orders), np.array(times_us), axis=1)
    return rounds.T @ rounds


def rounds_wanted(spec: Spec, done: int, seen: Moments) -> int:
    """For a replicate that has `done` rounds. `seen` covers those, and earlier replicates'."""
    arms, means_us = len(spec.arms), seen[0, 1:] / seen[0, 0]
    needed = _rounds_needed(spec, seen)
    # A verdict far out of reach is not worth the rounds. Enough are left to show its modes.
    needed[needed > 1.5 * spec.max_rounds] = _GROWTH * spec.rounds
    whole_squares = arms * math.ceil(needed.max() / arms)
    affordable = spec.timeout * 1e6 / 4 / means_us.sum()
    return int(min(whole_squares, _GROWTH * done, spec.max_rounds, affordable))


def _rounds_needed(spec: Spec, seen: Moments) -> NDArray[np.float64]:
    """For each arm, the rounds that every replicate would have to give it."""
    count, sums = seen[0, 0], seen[0, 1:]
    base = list(spec.arms).index(spec.baseline)
    products = seen[1:, 1:] * count / np.outer(sums, sums)
    variance = products.diagonal() - 2 * products[base] + products[base, base]
    room = np.abs(np.abs(sums / sums[base] - 1) - spec.threshold)
    # However clear a verdict is, its size is wanted too.
    room = np.clip(room, spec.threshold / 4, 2 * spec.threshold) + 1e-6
    return variance * (_STANDARD_ERRORS / room) ** 2 / spec.replicates
