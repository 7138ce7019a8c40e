"""Which candidate to time next. It measures nothing, and needs only NumPy.

1. Every cell gets two rounds, in shuffled order.
2. A candidate has lost once its time minus three standard errors exceeds the best time plus three
   by more than the threshold. Only a candidate whose result was checked can set the best time.
3. Of the rest, ever fewer cells get ever more rounds, taking turns, until the finalists are left.

Every decision follows from the observations so far. So a search resumes from its journal, and a
candidate comes back if the one that beat it turns out to be wrong, or was lucky.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import compress, zip_longest

import numpy as np
from numpy.typing import NDArray

from policybench.analysis.statistics.core import Estimate, stalls
from policybench.analysis.worst_case import safest_launches, worst_ratios
from policybench.tuning.messages import (
    FINALIST,
    LOST,
    OUTRANKED,
    UNTRIED,
    Entrant,
    Observation,
    Probe,
)

FINALISTS = 6
"""How many cells reach the final for each set of conditions, besides the present launch."""
_FIRST_ROUNDS = 2
_STAGES = ((96, 4), (32, 10), (12, 24))  # how many cells, and the rounds that each gets
_LEADERS_TO_CHECK, _SAFEST_FINALISTS = 4, 3
_STANDARD_ERRORS, _MIN_RELATIVE_DEVIATION = 3, 0.02
_SAMPLED_FIRST = 8  # one cell in 8 goes first, so that a short budget reaches all the conditions
_CRASH_CAUSES, _CRASHES_BEFORE_AVOIDING = ("fault", "crash", "timeout"), 4

Mask = NDArray[np.bool_]
"""Like a race's other arrays, a mask has a row for each cell and a column for each policy."""


class Race:
    def __init__(
        self, entrants: Sequence[Entrant], threshold: float, seed: int, worst_case: bool = False
    ) -> None:
        self.entrants = entrants
        self._threshold = threshold
        self._worst_case = worst_case
        self.ended: dict[int, Observation] = {}
        self.references: dict[Hashable, int] = {}
        """For each problem, the first cell that passed a check. The others must match it."""
        self.times_us: dict[tuple[int, str], list[float]] = defaultdict(list)
        shape = len(entrants), max(len(each.policies) for each in entrants)
        self._mean = np.full(shape, np.inf)
        self._error = np.zeros(shape)
        self._checked = np.zeros(shape, bool)
        self._probe_counts = np.zeros(shape[0], int)
        self._condition_sets = _grouped([each.conditions for each in entrants])
        self._launches = _numbered([(each.kernel, each.choices) for each in entrants])
        self._kernels = _numbered([each.kernel for each in entrants])
        self._rng = random.Random(seed)
        self._order = self._first_order()

    def add(self, seen: Observation) -> None:
        cell = seen.cell
        entrant = self.entrants[seen.cell]
        if seen.status != "ok":
            self.ended[cell], self._mean[cell] = seen, np.inf
            return
        self._probe_counts[cell] += 1
        if seen.checked:
            self.references.setdefault(entrant.problem, cell)
        for column, policy in enumerate(entrant.policies):
            self._checked[cell, column] |= policy in seen.checked
            if policy in seen.times_us:
                self.times_us[cell, policy] += seen.times_us[policy]
                mean_us, error_us = estimate(self.times_us[cell, policy])
                self._mean[cell, column] = mean_us / seen.work
                self._error[cell, column] = error_us / seen.work

    def next_probes(self, explores: bool = True, refines: bool = True) -> list[Probe]:
        """The probes to run next, or none once the search is over.

        `explores` allows new cells to be tried, and `refines` allows the leaders more rounds. With
        neither, it asks only for what each set of conditions needs to have a checked result.
        """
        first = self._first_probes(explores)
        if first:
            return first
        alive = self._alive()
        unchecked = [
            cell
            for cells in self._condition_sets
            if refines or not self._has_checked_time(cells)
            for cell in self._leaders(cells, alive, _LEADERS_TO_CHECK)
            if (alive[cell] & ~self._checked[cell]).any()
        ]
        if unchecked or not refines:
            return self._repeat_probes(unchecked, alive, _STAGES[0][1], checks=True)
        for probes, (count, rounds) in enumerate(_STAGES, 2):
            cells = self._contenders(alive, count, count // 4)
            due = [cell for cell in cells if self._probe_counts[cell] < probes]
            if due:
                return self._repeat_probes(due, alive, rounds, checks=count == _STAGES[-1][0])
        return []

    def finalists(self) -> list[int]:
        present = {cell for cell, each in enumerate(self.entrants) if each.is_present}
        return sorted({*self._contenders(self._alive(), FINALISTS, _SAFEST_FINALISTS), *present})

    def outcomes(self) -> Iterator[tuple[int, str, str, str]]:
        """For each candidate: its cell, its policy, what became of it, and why."""
        finalists = set(self.finalists())
        alive = self._alive()
        avoided = self._likely_to_crash()
        for cell, entrant in enumerate(self.entrants):
            for column, policy in enumerate(entrant.policies):
                seen = self.ended.get(cell)
                if seen:
                    yield cell, policy, seen.status, seen.reason
                elif cell in finalists:
                    yield cell, policy, FINALIST, ""
                elif self._probe_counts[cell]:
                    yield cell, policy, OUTRANKED if alive[cell, column] else LOST, ""
                else:
                    yield cell, policy, UNTRIED, avoided.get(cell, "the time budget ran out")

    def _first_probes(self, explores: bool) -> list[Probe]:
        closed = {
            *self.ended,
            *self._likely_to_crash(),
            *np.flatnonzero(self._probe_counts).tolist(),
        }
        waiting = [
            cell for cell in self._order if cell not in closed and self.entrants[cell].is_available
        ]
        if not explores:
            untimed = {
                self.entrants[c[0]].conditions
                for c in self._condition_sets
                if not self._has_times(c)
            }
            one_each = {self.entrants[cell].conditions: cell for cell in reversed(waiting)}
            needed = {one_each[conditions] for conditions in untimed & one_each.keys()}
            waiting = [cell for cell in waiting if cell in needed or self.entrants[cell].is_present]
        return [
            Probe(
                cell,
                entrant.policies,
                _FIRST_ROUNDS,
                entrant.policies[: _policies_to_check_first(entrant)],
            )
            for cell, entrant in zip(waiting, map(self.entrants.__getitem__, waiting), strict=True)
        ]

    def _repeat_probes(
        self, cells: Sequence[int], alive: Mask, rounds: int, checks: bool
    ) -> list[Probe]:
        distinct = list(dict.fromkeys(cells))
        return [
            Probe(
                cell,
                self._policies(cell, alive[cell]),
                rounds,
                self._policies(cell, alive[cell] & ~self._checked[cell] & checks),
            )
            for cell in self._by_variant(self._rng.sample(distinct, len(distinct)))
        ]

    def _policies(self, cell: int, chosen: Mask) -> tuple[str, ...]:
        return tuple(compress(self.entrants[cell].policies, chosen))

    def _has_times(self, cells: list[int]) -> bool:
        return bool(np.isfinite(self._mean[cells]).any())

    def _has_checked_time(self, cells: list[int]) -> bool:
        return bool((np.isfinite(self._mean[cells]) & self._checked[cells]).any())

    def _alive(self) -> Mask:
        low, high = (self._mean + side * _STANDARD_ERRORS * self._error for side in (-1, 1))
        alive = np.isfinite(self._mean)
        for cells in self._condition_sets:
            best_high = high[cells][self._checked[cells]].min(initial=np.inf)
            alive[cells] &= low[cells] <= best_high * (1 + self._threshold)
        for cells, columns in self._safest(_STAGES[0][0] // 4):
            alive[cells] |= columns & np.isfinite(self._mean[cells])
        return alive

    def _contenders(self, alive: Mask, count: int, safest: int) -> list[int]:
        leaders = (
            cell for cells in self._condition_sets for cell in self._leaders(cells, alive, count)
        )
        return [*leaders, *(cell for cells, _ in self._safest(safest) for cell in cells)]

    def _leaders(self, cells: list[int], alive: Mask, count: int) -> list[int]:
        """The best cells by mean minus one standard error, which a single stall does not move."""
        optimistic = np.where(alive[cells], self._mean[cells] - self._error[cells], np.inf).min(
            axis=1
        )
        return [
            cells[i]
            for i in np.argsort(optimistic, kind="stable")[:count]
            if optimistic[i] < np.inf
        ]

    def _safest(self, count: int) -> Iterator[tuple[list[int], Mask]]:
        """For each kernel, the launches whose worst case is best: their cells, and the policies."""
        if not self._worst_case:
            return
        ratio_to_best = np.full_like(self._mean, np.inf)
        sets = np.zeros(len(self._mean), np.int64)
        for number, cells in enumerate(self._condition_sets):
            sets[cells] = number
            if self._has_times(cells):
                ratio_to_best[cells] = (self._mean[cells] - self._error[cells]) / self._mean[
                    cells
                ].min()
        timed = np.flatnonzero(np.isfinite(ratio_to_best).any(axis=1))
        if not len(timed):
            return
        ratio_to_best = ratio_to_best[timed]
        launches = self._launches[timed]
        worst = worst_ratios(ratio_to_best, launches)
        for launch in safest_launches(
            ratio_to_best, launches, sets[timed], self._kernels[timed], count
        ):
            worst_of_launch = worst[launches == launch][0]
            yield timed[launches == launch].tolist(), worst_of_launch <= worst_of_launch.min() * 1.2

    def _likely_to_crash(self) -> dict[int, str]:
        """The cells to skip, and why: one of their choices has crashed whenever it was tried.

        Each crash costs a new process or a timeout.
        """
        crashed = [cell for cell, seen in self.ended.items() if seen.cause in _CRASH_CAUSES]
        if len(crashed) < _CRASHES_BEFORE_AVOIDING:
            return {}
        traits = [{(each.kernel, *choice) for choice in each.choices} for each in self.entrants]
        working = set().union(*(traits[cell] for cell in np.flatnonzero(self._probe_counts)))
        with_alternative = {trait[:2] for trait in working}
        avoided = dict[int, str]()
        while True:
            suspects = (t for cell in crashed for t in sorted(traits[cell] - working, key=repr))
            counts = Counter(trait for trait in suspects if trait[:2] in with_alternative)
            if not counts or (worst := counts.most_common(1)[0])[1] < _CRASHES_BEFORE_AVOIDING:
                return avoided
            trait, count = worst
            reason = f"{count} launches with {trait[1]}={trait[2]} crashed, and none ran"
            avoided |= {
                cell: reason for cell, cell_traits in enumerate(traits) if trait in cell_traits
            }
            crashed = [cell for cell in crashed if trait not in traits[cell]]

    def _first_order(self) -> list[int]:
        """The present launches, a sample of each set of conditions, and then the rest."""
        sets = [self._rng.sample(cells, len(cells)) for cells in self._condition_sets]
        in_turns = [cell for turn in zip_longest(*sets) for cell in turn if cell is not None]
        cut = len(in_turns) // _SAMPLED_FIRST if len(sets) > 1 else 0
        order = [*self._by_variant(in_turns[:cut]), *self._by_variant(in_turns[cut:])]
        return sorted(order, key=lambda cell: not self.entrants[cell].is_present)

    def _by_variant(self, cells: Sequence[int]) -> list[int]:
        """The cells grouped by problem and then by variant, and otherwise in the same order."""
        for key in ("variant", "problem"):
            groups = _grouped([getattr(self.entrants[cell], key) for cell in cells])
            cells = [cells[index] for group in groups for index in group]
        return list(cells)


def estimate(times_us: Sequence[float]) -> tuple[float, float]:
    """The mean without stalls, and its standard error.

    The error has a lower bound, because a few samples can agree by chance.
    """
    times = np.array(times_us)
    times = times[~stalls(times)]
    mean_us = float(times.sum()) / len(times)
    deviation = math.sqrt(((times - mean_us) ** 2).sum() / max(1, len(times) - 1))
    mean = Estimate.of_mean(mean_us, max(deviation, _MIN_RELATIVE_DEVIATION * mean_us), len(times))
    return mean.value, float(mean.error)


def _policies_to_check_first(entrant: Entrant) -> int:
    """How many policies a cell's first probe checks. Most cells lose, and so need no check."""
    return len(entrant.policies) if entrant.is_present else int(entrant.always_checked)


def _grouped(keys: Sequence[Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return list(groups.values())


def _numbered(keys: Sequence[Hashable]) -> NDArray[np.int64]:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
