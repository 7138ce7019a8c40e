"""The order of things. All of it follows from the run's seed."""

import itertools
import random
from collections.abc import Iterator, Sequence

import numpy as np

from policybench.plan.cells import Cell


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
    """Shuffled, so that drift does not line up with an axis. A variant's cells stay together."""
    rng = np.random.default_rng(seed)
    variants = (list(group) for _, group in itertools.groupby(cells, lambda cell: cell.variant))
    return [group[i] for group in variants for i in rng.permutation(len(group))]
