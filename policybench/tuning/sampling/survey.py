"""What a search has found for one kernel, which sizes to time next, and the tree that follows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from policybench.model.cells import Cell, Params
from policybench.tuning.heuristics.fitting import Timings, fit_tree
from policybench.tuning.heuristics.from_samples import as_sizes
from policybench.tuning.heuristics.tree import Choices, Fitted, Node, Test
from policybench.tuning.messages import Observation
from policybench.tuning.race import estimate
from policybench.tuning.sampling.launches import Launches

MOST_LAUNCHES = 8
"""With more, all are timed at a few sizes, and only the best of them at the others."""
_SCREENING_SIZES, _FIRST_SIZES, _REFINING_SIZES, _REFINEMENTS = 8, 160, 80, 2
_CRASHES_BEFORE_AVOIDING = 3
_POOL, _NEIGHBOURS = 8192, 4
_WIDE_CONFLICT = 0.03  # random input can make a far wider one, which no more sizes would settle


@dataclass
class Row:
    """One size under one set of conditions."""

    size: Params
    cells: dict[int, Cell]
    """By the launch's number."""
    present: Cell | None = None
    present_policy: str = ""

    def distinct_cells(self) -> list[Cell]:
        """The present launch is first."""
        return list(dict.fromkeys([*filter(None, [self.present]), *self.cells.values()]))


@dataclass
class Survey:
    launches: Launches
    policies: Sequence[str]
    baseline: str
    seed: int
    seen: Mapping[int, Observation]
    """By the cell's index."""
    rows: list[Row] = field(default_factory=list)
    batches: int = 0

    def __post_init__(self) -> None:
        self.space = self.launches.space
        self.held_out = self.space.held_out(64, self.seed)

    def next_batch(self) -> tuple[list[Params], list[int]] | None:
        """The sizes to time, and the launches to time there."""
        space, every = self.space, list(range(len(self.launches.all)))
        screens = len(every) > MOST_LAUNCHES
        if screens and not self.batches:
            sample = space.sample(4 * _SCREENING_SIZES, self.seed + 1, favours_small=True)
            return self._new(sample)[:_SCREENING_SIZES], every
        step = self.batches - screens
        if not step and space.is_listed:
            sizes = space.every()
        elif not step:
            half = _FIRST_SIZES // 2
            even, small = (space.sample(half, self.seed + 2 + log, log) for log in (False, True))
            sizes = [
                *space.essential,
                *(s for pair in zip(even, small, strict=False) for s in pair),
            ]
        elif step <= _REFINEMENTS and not space.is_listed:
            sizes = self._where_the_winner_changes()
        else:
            return None
        return self._new(sizes), self.shortlist()

    def _new(self, sizes: Sequence[Params]) -> list[Params]:
        taken = {*self.held_out, *(row.size for row in self.rows)}
        return [size for size in dict.fromkeys(sizes) if size not in taken]

    def shortlist(self) -> list[int]:
        """Launch by launch, the one that most lowers the regret at the sizes that had them all."""
        count = len(self.launches.all)
        if count <= MOST_LAUNCHES:
            return list(range(count))
        rows = [row for row in self.rows if row.size in self._screened]
        times = self._times(rows, range(count)).min(axis=2)
        times = times[np.isfinite(times).any(axis=1)]
        regrets = (times / times.min(axis=1, keepdims=True)).clip(max=10)
        chosen: list[int] = []
        best = np.full(len(times), 10.0)
        while len(chosen) < MOST_LAUNCHES:
            totals = np.minimum(regrets, best[:, None]).sum(axis=0) + regrets.sum(axis=0) / 1000
            totals[chosen] = np.inf
            chosen.append(int(totals.argmin()))
            best = np.minimum(best, regrets[:, chosen[-1]])
        return sorted(chosen)

    def crashing(self) -> set[int]:
        """The launches to avoid, since each crash costs a new process."""
        seen = ((n, self.seen.get(c.index)) for row in self.rows for n, c in row.cells.items())
        crashes = Counter(n for n, s in seen if s and s.cause in ("fault", "crash", "timeout"))
        return {number for number, count in crashes.items() if count >= _CRASHES_BEFORE_AVOIDING}

    def to_confirm(self, fitted: Fitted | None) -> list[int]:
        """The shortlist, less the launches that keep crashing and that no leaf picks."""
        leaves = fitted.tree.leaves() if fitted else ()
        avoided = self.crashing() - {
            self.number_of(each.launch) for _, each in leaves if each.launch
        }
        shortlist = self.shortlist()
        return [number for number in shortlist if number not in avoided] or shortlist

    @property
    def _screened(self) -> list[Params]:
        return list(dict.fromkeys(row.size for row in self.rows))[:_SCREENING_SIZES]

    def _where_the_winner_changes(self) -> list[Params]:
        """Sizes that lie between timed ones, where each one's winner would be costly at another."""
        from scipy.spatial import KDTree

        rows = self.timed_rows()
        codes, sizes = pd.factorize(pd.Series([row.size for row in rows]))
        pool = self._new(self._pool())
        if len(sizes) < _NEIGHBOURS or not pool:
            return []
        times = self._times(rows, self.shortlist()).reshape(len(rows), -1)
        regrets = np.nan_to_num(times / times.min(axis=1, keepdims=True) - 1, nan=0).clip(max=0.3)
        regrets = pd.DataFrame(regrets).groupby(codes).mean().to_numpy()  # over the conditions
        regrets = regrets - regrets.min(axis=1, keepdims=True)
        places = self.space.positions(pool)
        timed = KDTree(self.space.positions([*sizes]))
        distances, near = timed.query(places, _NEIGHBOURS)
        # What the best single launch would lose among the neighbours.
        conflict = regrets[near].mean(axis=1).min(axis=1).clip(max=_WIDE_CONFLICT)
        conflict = conflict * np.array([self.space.weight(size) for size in pool])
        gaps = distances[:, 0]
        chosen = []
        for _ in range(min(_REFINING_SIZES, len(pool))):
            chosen.append(int((conflict * gaps).argmax()))
            gaps = np.minimum(gaps, np.linalg.norm(places - places[chosen[-1]], axis=1))
        return [pool[at] for at in chosen]

    def _pool(self) -> list[Params]:
        """Sizes that stand for all, with the small ones counting somewhat more."""
        samples = (self.space.sample(_POOL // 2, self.seed + 9, log) for log in (False, True))
        return [size for sample in samples for size in sample]

    def _weights(self, rows: Sequence[Row]) -> Any:
        """A timed size stands for those nearest to it, so that a dense sample gains no weight."""
        from scipy.spatial import KDTree

        sizes = list(dict.fromkeys(row.size for row in rows))
        weights = np.array([self.space.weight(size) for size in sizes], float)
        if not self.space.is_listed:
            timed = set(sizes)
            others = [size for size in self._pool() if size not in timed]
            _, nearest = KDTree(self.space.positions(sizes)).query(self.space.positions(others))
            np.add.at(weights, nearest, [self.space.weight(size) for size in others])
        by_size = dict(zip(sizes, weights + 1e-300, strict=True))
        return np.array([by_size[row.size] for row in rows])

    def _time_us(self, cell: Cell | None, policy: str) -> float:
        """For each unit of work. Infinite if it did not run, or gave a wrong result."""
        seen = self.seen.get(cell.index) if cell else None
        if not seen or seen.status != "ok" or not seen.times_us.get(policy):
            return np.inf
        return estimate(seen.times_us[policy])[0] / seen.work

    def _times(self, rows: Sequence[Row], numbers: Sequence[int]) -> Any:
        """Rows x launches x policies."""
        times = [
            self._time_us(row.cells.get(number), policy)
            for row in rows
            for number in numbers
            for policy in self.policies
        ]
        return np.reshape(times, (len(rows), len(numbers), len(self.policies)))

    def timed_rows(self) -> list[Row]:
        def has_run(cell: Cell) -> bool:
            return cell.index in self.seen and self.seen[cell.index].status == "ok"

        return [
            row
            for row in self.rows
            if any(map(has_run, [row.present] if row.present else row.cells.values()))
        ]

    def fit(self, gpu: str, most_leaves: int, entry: str, grid: str) -> Fitted | None:
        """None if no size has run."""
        rows, numbers = self.timed_rows(), self.shortlist()
        if not rows:
            return None
        times = self._times(rows, numbers)
        present_us = None
        if rows[0].present:
            present_us = np.array([self._time_us(r.present, r.present_policy) for r in rows])
            for at, place in np.ndindex(times.shape[:2]):
                cell = rows[at].cells.get(numbers[place])
                # Where the spec rules a launch out, the leaf's guard keeps the present one.
                if cell and cell.impossible and self._is_guarded(rows[at].size, numbers[place]):
                    times[at, place] = present_us[at]
        launches = [{**self.launches.all[n], "policy": p} for n in numbers for p in self.policies]
        timings = Timings(
            as_sizes(pd.DataFrame([self.space.named(row.size) for row in rows])),
            self._weights(rows),
            launches,
            times.reshape(len(rows), -1),
            present_us,
            rows[0].present_policy or self.baseline,
        )

        def with_guard(path: tuple[Test, ...], leaf: Node) -> Node:
            return Node(leaf.launch, self.launches.guard(path, leaf.launch) if leaf.launch else "")

        return Fitted(
            kernel=self.launches.kernel,
            gpu=gpu,
            tree=fit_tree(timings, most_leaves).with_leaves(with_guard),
            bounds=self.space.bounds,
            present=self.launches.written_present(),
            constants=self.launches.constants,
            entry=entry,
            grid=grid,
            size_count=self.space.count,
            fitted_count=len({row.size for row in rows}),
        )

    def _is_guarded(self, size: Params, number: int) -> bool:
        return self.launches.breaks_a_condition(size, self.launches.all[number])

    def number_of(self, launch: Choices) -> int:
        return self.launches.all.index({k: v for k, v in launch.items() if k != "policy"})

    def new_rows(self, sizes: Sequence[Params], numbers: Sequence[int]) -> list[Row]:
        """Their cells have no index yet."""
        rows = []
        for size in sizes:
            present = self.launches.present(size)
            by_launch = {n: list(self.launches.cells(size, self.launches.all[n])) for n in numbers}
            presents = list(self.launches.cells(size, present)) if present else []
            for at in range(len(presents) if present else max(map(len, by_launch.values()))):
                row = Row(size, {n: cells[at] for n, cells in by_launch.items() if cells})
                if present:
                    row = replace(row, present=presents[at], present_policy=present["policy"])
                rows.append(row)
        return rows
