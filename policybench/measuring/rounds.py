"""Time one cell in one replicate: shuffled rounds, in batches, until there are enough."""

import itertools
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from policybench.gpu.interface import CellFailure, Trial
from policybench.measuring.stopping import Moments, moments, rounds_wanted
from policybench.model.cells import Cell
from policybench.model.spec import Spec

_ATTEMPTS = 3
_BUDGET_OF_A_TIE_S = 0.25


@dataclass
class Rounds:
    """`orders`, `times_us` and `kernel_us` are as in a `Measurement`."""

    orders: list[list[int]] = field(default_factory=list)
    times_us: list[list[float]] = field(default_factory=list)
    kernel_us: list[list[float]] = field(default_factory=list)
    lost: int = 0
    wall_s: float = 0.0


def time_rounds(trial: Trial, spec: Spec, seed: Sequence[int], earlier: Moments | None) -> Rounds:
    policies, rounds = list(spec.arms.values()), Rounds()
    orders, done, wanted = endless_orders(len(policies), seed), 0, spec.rounds
    budget_s = spec.timeout / 6
    if trial.expects_a_tie and spec.max_rounds > spec.rounds:
        # One Latin square, and more only while that is cheap.
        wanted, budget_s = min(wanted, len(policies)), _BUDGET_OF_A_TIE_S
    while done < wanted:
        time_batch(trial, policies, list(islice(orders, wanted - done)), rounds)
        done = wanted
        # A batch at most doubles the rounds, so extra ones stay well inside the time limit.
        if done < spec.max_rounds and rounds.wall_s < budget_s:
            seen = moments(rounds.orders, rounds.kernel_us or rounds.times_us)
            needed = rounds_wanted(spec, seen if earlier is None else seen + earlier)
            wanted = min(max(needed, spec.rounds), 2 * done)
    return rounds


def time_batch(trial: Trial, policies: list[str], orders: list[list[int]], rounds: Rounds) -> None:
    """Add a batch to `rounds`. Those that are lost get further tries."""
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
    rng = random.Random(str(tuple(seed)))  # NumPy's takes as long to seed as a round takes to run
    while True:
        rows, columns, names = (rng.sample(range(arms), arms) for _ in range(3))
        yield from ([names[(row + column) % arms] for column in columns] for row in rows)


def round_orders(arms: int, rounds: int, seed: Sequence[int]) -> list[list[int]]:
    return list(itertools.islice(endless_orders(arms, seed), rounds))


def cell_order(cells: Sequence[Cell], seed: Sequence[int]) -> list[Cell]:
    """Shuffled, so that drift does not line up with an axis.

    A variant's cells share their input, and those of a partition a capture, so they stay together.
    """
    rng, ordered = np.random.default_rng(seed), []
    for _, variant in itertools.groupby(cells, lambda cell: cell.variant):
        group = list(variant)
        shuffled = [group[i] for i in rng.permutation(len(group))]
        partitions = list(dict.fromkeys(cell["sms"] for cell in shuffled))
        ordered += sorted(shuffled, key=lambda cell: partitions.index(cell["sms"]))
    return ordered
