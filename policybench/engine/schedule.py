"""The order of things. All of it follows from the run's seed."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from policybench.plan.cells import Cell


def round_orders(arms: int, rounds: int, seed: Sequence[int]) -> list[list[int]]:
    """A shuffled order of the arms for each round.

    Rounds come in random Latin squares: each arm takes each position equally often, so what a
    position costs cancels instead of adding noise.
    """
    rng = np.random.default_rng(seed)
    squares = math.ceil(rounds / arms)
    rows, columns, names = rng.permuted(np.tile(np.arange(arms), (3, squares, 1)), axis=-1)
    cyclic = (rows[:, :, None] + columns[:, None, :]) % arms
    orders = np.take_along_axis(names[:, None, :], cyclic, axis=-1)
    return orders.reshape(-1, arms)[:rounds].tolist()


def cell_order(cells: Sequence[Cell], seed: Sequence[int]) -> list[Cell]:
    """Shuffled, so that drift does not line up with an axis. A variant's cells stay together."""
    rng = np.random.default_rng(seed)
    variants = (list(group) for _, group in itertools.groupby(cells, lambda cell: cell.variant))
    return [group[i] for group in variants for i in rng.permutation(len(group))]
