"""Time one cell in one replicate: shuffled rounds, in batches, until there are enough."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

import numpy as np

from policybench.gpu.interface import CellFailure, Trial
from policybench.model.cells import Cell

_ATTEMPTS = 3


@dataclass
class Rounds:
    """`orders`, `times_us` and `kernel_us` are as in a `Measurement`."""

    orders: list[list[int]] = field(default_factory=list)
    times_us: list[list[float]] = field(default_factory=list)
    kernel_us: list[list[float]] = field(default_factory=list)
    lost: int = 0
    wall_s: float = 0.0
    tried: Counter[int] = field(default_factory=Counter)
    """By arm, the rounds that it was in, lost ones included."""


class StoppingRule(Protocol):
    def rounds_wanted(self, so_far: Rounds, expects_a_tie: bool) -> Sequence[int] | int:
        """The total rounds wanted, for each arm or for all. It is asked again after each batch."""


@dataclass(frozen=True)
class Exactly:
    count: Sequence[int] | int

    def rounds_wanted(self, so_far: Rounds, expects_a_tie: bool) -> Sequence[int] | int:
        return self.count


def time_rounds(
    trial: Trial, arms: Sequence[str], orders: Iterator[list[int]], stopping: StoppingRule
) -> Rounds:
    """`arms` has the policy of each arm. One that has had its rounds is left out of later ones."""
    rounds = Rounds()
    while True:
        wanted = stopping.rounds_wanted(rounds, trial.expects_a_tie)
        totals = [wanted] * len(arms) if isinstance(wanted, int) else wanted
        left = {a: n - rounds.tried[a] for a, n in enumerate(totals) if n > rounds.tried[a]}
        if not left:
            return rounds
        among = orders if len(left) == len(arms) else _orders_among([*left], orders)
        batch = list(itertools.islice(among, count := min(left.values())))
        rounds.tried.update(dict.fromkeys(left, count))
        _time_batch(trial, arms, batch, rounds)


def _orders_among(arms: list[int], orders: Iterator[list[int]]) -> Iterator[list[int]]:
    """Latin squares of only those arms, as random as `orders` is."""
    seed = [*itertools.chain(*itertools.islice(orders, 4))]
    return ([arms[at] for at in order] for order in endless_orders(len(arms), seed))


def _time_batch(
    trial: Trial, policies: Sequence[str], orders: list[list[int]], rounds: Rounds
) -> None:
    """Time a batch and add it to `rounds`. A round that is lost is tried again."""
    began_s = time.perf_counter()
    for _ in range(_ATTEMPTS):
        timed = trial.time([[policies[arm] for arm in order] for order in orders])
        kept = [order for order, times in zip(orders, timed, strict=True) if times]
        rounds.orders += kept
        rounds.kernel_us += trial.time_in_place([[policies[a] for a in o] for o in kept]) or []
        rounds.times_us += [times for times in timed if times]
        orders = [order for order, times in zip(orders, timed, strict=True) if not times]
        if not orders:
            break
    rounds.lost += len(orders)
    rounds.wall_s += time.perf_counter() - began_s
    if not rounds.orders:
        raise CellFailure("lost", "the host stalled, or a neighbour left, in every round")


def endless_orders(arms: int, seed: Sequence[int]) -> Iterator[list[int]]:
    """A shuffled order of the arms for each round.

    Rounds come in random Latin squares: each arm takes each position equally often, so what a
    position costs cancels instead of adding noise.
    """
    rng = random.Random(str(tuple(seed)))  # seeding NumPy's generator takes as long as a round
    shuffles = _permutations(arms)
    while True:
        rows, columns, labels = rng.choices(shuffles, k=3)
        yield from ([labels[(row + column) % arms] for column in columns] for row in rows)


@cache
def _permutations(count: int) -> list[tuple[int, ...]]:
    """Choosing from them is five times as quick as shuffling, while the GPU waits."""
    return list(itertools.permutations(range(count)))


def round_orders(arms: int, rounds: int, seed: Sequence[int]) -> list[list[int]]:
    return list(itertools.islice(endless_orders(arms, seed), rounds))


def cell_order(cells: Sequence[Cell], seed: Sequence[int]) -> list[Cell]:
    """The cells in shuffled order, so that drift does not line up with an axis.

    A variant's cells share their input, so they stay together. So do a partition's cells, which
    share a capture.
    """
    rng = np.random.default_rng(seed)
    ordered = []
    for _, variant in itertools.groupby(cells, lambda cell: cell.variant):
        group = list(variant)
        shuffled = [group[i] for i in rng.permutation(len(group))]
        partitions = list(dict.fromkeys(cell["sms"] for cell in shuffled))
        ordered += sorted(shuffled, key=lambda cell: partitions.index(cell["sms"]))
    return ordered
