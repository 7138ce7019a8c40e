"""Fit a decision tree to the times of launches at many sizes.

A launch's cost at a size is its regret: its time over the best launch's there, less 1. Many
launches tie, so that says more than which of them won. The tree is grown too large, looking one
split ahead, and is then pruned to the fewest leaves that come near enough to the best.
Its thresholds are then rounded, where that costs next to nothing.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace
from numpy.typing import NDArray

from policybench.tuning.heuristics.thresholds import between, rounder_than
from policybench.tuning.heuristics.tree import MOST_LEAVES, Choices, Node, Test, passes

TOLERANCE = 0.01
"""The mean cost that is near enough."""
_NEGLIGIBLE = TOLERANCE / 50
_LOSS_FACTOR = 10  # a loss against the present launch counts this many times over
_NOISE = 0.01  # a smaller loss may be none, and a smaller gain is not worth a change
_UNUSABLE = 1e6
_DEEPEST, _SPLITS_TO_LOOK_PAST = 7, 12

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]
Pruned = dict[int, tuple[float, Node]]
"""By the count of leaves, the cheapest tree and its cost."""


@dataclass(frozen=True, eq=False)
class Timings:
    sizes: pd.DataFrame
    weights: Floats
    launches: list[Choices]
    times_us: Floats
    """A row for each size, and a column for each launch. Infinite where it cannot be used."""
    present_us: Floats | None
    plain_policy: str = "DEFAULT"

    @property
    def best_us(self) -> Floats:
        best = self.times_us.min(axis=1)
        return best if self.present_us is None else np.minimum(best, self.present_us)


def fit_tree(timings: Timings, most_leaves: int = MOST_LEAVES) -> Node:
    grower, rows = _Grower(timings, most_leaves), np.arange(len(timings.sizes))
    trees = grower.grow(rows, 0)
    # Where the tolerance is out of reach, a further leaf must still gain something.
    worthwhile = min(trees, key=lambda count: trees[count][0] + count * TOLERANCE / 10)
    enough = max(TOLERANCE, trees[worthwhile][0])
    fewest = min(count for count, (cost, _) in trees.items() if cost <= enough)
    return grower.tidied(trees[fewest][1], rows).with_leaves(lambda _, leaf: leaf)


class _Grower:
    def __init__(self, timings: Timings, most_leaves: int) -> None:
        self._timings = timings
        self._most_leaves = most_leaves
        self._columns = {name: timings.sizes[name].to_numpy() for name in timings.sizes}
        self._weights = timings.weights / timings.weights.sum()
        self._launches: list[Choices | None] = [*timings.launches]
        distinct = len(timings.sizes.drop_duplicates())  # a size has a row for each condition
        self._smallest_leaf = (1 + min(distinct // 100, 3)) * (len(timings.sizes) // distinct)

        times, best, present = timings.times_us, timings.best_us[:, None], timings.present_us
        sets_a_policy = [each.get("policy") != timings.plain_policy for each in timings.launches]
        costs = times / best - 1 + np.array(sets_a_policy) * _NOISE / 4
        if present is not None:
            losses = (times / present[:, None] - 1 - _NOISE).clip(min=0)
            costs = costs + (_LOSS_FACTOR - 1) * losses
            costs = np.column_stack([present / best[:, 0] - 1, costs])
            self._launches.insert(0, None)
        self._times_us = times if present is None else np.column_stack([present, times])
        is_usable = np.isfinite(costs)
        self._costs = np.where(is_usable, costs.clip(max=_UNUSABLE) * self._weights[:, None], 1)
        self._costs[~is_usable] = _UNUSABLE

    def grow(self, rows: Rows, depth: int) -> Pruned:
        trees = {1: self._leaf(rows)}
        floor = self._costs[rows].min(axis=1).sum()
        has_room = depth < _DEEPEST and trees[1][0] - floor > _NEGLIGIBLE
        split = self._best_split(rows) if has_room else None
        if split is None:
            return trees
        name, goes_low = split
        threshold = between(*(self._columns[name][rows[side]] for side in (goes_low, ~goes_low)))
        lows, highs = (self.grow(rows[side], depth + 1) for side in (goes_low, ~goes_low))
        for low_count, (low_cost, low) in lows.items():
            for high_count, (high_cost, high) in highs.items():
                count, cost = low_count + high_count, low_cost + high_cost
                if count <= self._most_leaves and cost < trees.get(count, (math.inf,))[0]:
                    trees[count] = cost, Node(size=name, threshold=threshold, low=low, high=high)
        return trees

    def tidied(self, tree: Node, rows: Rows) -> Node:
        """Without the splits that decide nothing, and with rounder thresholds."""
        if tree.low is None or tree.high is None:
            return tree
        low, high, picks = tree.low, tree.high, self._picks(tree, rows)
        for side in (low, high):
            if np.array_equal(self._picks(side, rows), picks):
                return self.tidied(side, rows)
        for threshold in rounder_than(tree.threshold):
            moved = replace(tree, threshold=threshold)
            new = self._picks(moved, rows)
            added = (self._costs[rows, new] - self._costs[rows, picks]).sum()
            is_whole = all(self._passes(path, rows).any() for path, _ in moved.leaves())
            if is_whole and min(new.min(), picks.min()) >= 0 and added <= _NEGLIGIBLE:
                tree = moved
                break
        goes_low = self._passes(((tree.size, tree.threshold, True),), rows)
        low, high = self.tidied(low, rows[goes_low]), self.tidied(high, rows[~goes_low])
        return replace(tree, low=low, high=high)

    def _picks(self, tree: Node, rows: Rows) -> Rows:
        """Each row's launch, as a column of the costs. -1 where it has none."""
        picks = np.full(len(rows), -1)
        for path, leaf in tree.leaves():
            if leaf.launch in self._launches:
                picks[self._passes(path, rows)] = self._launches.index(leaf.launch)
        return picks

    def _passes(self, path: tuple[Test, ...], rows: Rows) -> Any:
        return passes(path, {name: column[rows] for name, column in self._columns.items()})

    def _leaf(self, rows: Rows) -> tuple[float, Node]:
        totals = self._costs[rows].sum(axis=0)
        column = int(totals.argmin())
        for plainer in self._plainer_than(column):
            if not self._clearly_gains(rows, column, plainer):
                column = plainer
        launch = self._launches[column] if totals[column] < _UNUSABLE else None
        return float(totals[column]), Node(launch)

    def _plainer_than(self, column: int) -> list[int]:
        """The same launch under the plain policy, and then the present launch."""
        launch = self._launches[column]
        twin = launch and {**launch, "policy": self._timings.plain_policy}
        return [self._launches.index(each) for each in (twin, None) if each in self._launches]

    def _clearly_gains(self, rows: Rows, column: int, other: int) -> bool:
        if not np.isfinite(self._times_us[rows, other]).all():
            return True
        gains = 1 - self._times_us[rows, column] / self._times_us[rows, other]
        mean = np.average(gains, weights=self._weights[rows] + 1e-300)
        # At a few sizes, the best of several launches is ahead by chance too.
        return bool(mean > max(_NOISE, 3 * _NOISE / math.sqrt(len(rows))))

    def _best_split(self, rows: Rows) -> tuple[str, NDArray[np.bool_]] | None:
        """The split after which the best two further ones leave the least cost."""
        scored = []
        for name, values, costs in self._splits(rows):
            spread = np.linspace(0, len(costs) - 1, _SPLITS_TO_LOOK_PAST).astype(int)
            for at in {*spread, *np.argsort(costs)[:3]}:
                column = self._columns[name][rows]
                goes_low = column == values[at] if column.dtype == object else column <= values[at]
                ahead = self._after_a_split(rows[goes_low]) + self._after_a_split(rows[~goes_low])
                scored.append((ahead + costs[at] / 10, name, goes_low))
        return min(scored, key=lambda each: each[0])[1:] if scored else None

    def _after_a_split(self, rows: Rows) -> float:
        whole = self._costs[rows].sum(axis=0).min()
        return float(min([whole, *(costs.min() for _, _, costs in self._splits(rows))]))

    def _splits(self, rows: Rows) -> Iterator[tuple[str, Any, Floats]]:
        """For each size: the values that it can be split at, and the cost that each leaves."""
        for name, column in self._columns.items():
            order = rows[np.argsort(column[rows], kind="stable")]
            ordered = column[order]
            starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
            low = np.add.reduceat(self._costs[order], starts)
            counts = np.diff(starts, append=len(rows))
            whole = low.sum(axis=0)
            if column.dtype != object:
                low, counts = low.cumsum(axis=0), counts.cumsum()
            is_allowed = np.minimum(counts, len(rows) - counts) >= self._smallest_leaf
            if is_allowed.any():
                costs = low.min(axis=1) + (whole - low).min(axis=1)
                yield name, ordered[starts][is_allowed], costs[is_allowed]
