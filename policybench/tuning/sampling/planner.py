"""The cells of a heuristic's search and of its confirmation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from policybench.errors import UsageError
from policybench.measuring.planning import Compiled, require_a_cell, with_builds
from policybench.model.cells import Cell
from policybench.tuning.heuristics.tree import Fitted, Trial
from policybench.tuning.messages import FINALIST, LOST, UNTRIED, Observation
from policybench.tuning.race import estimate
from policybench.tuning.request import TuningRequest
from policybench.tuning.sampling.launches import Launches
from policybench.tuning.sampling.survey import Row, Survey


class Planner:
    """Lists the cells of batch after batch, and compiles their kernels."""

    def __init__(self, request: TuningRequest, capability: tuple[int, int]) -> None:
        self.request = request
        self._capability = capability
        self.cells: list[Cell] = []
        self.compiled: Compiled = {}
        self.seen: dict[int, Observation] = {}
        spec = request.spec
        self.surveys = {
            kernel: Survey(
                Launches(request, kernel), spec.policy, spec.baseline, spec.seed, self.seen
            )
            for kernel in spec.kernel
        }
        self.add(self.next_batch())
        require_a_cell(self.cells)
        first = spec.axes["l2"][0]
        if all(cell.impossible for cell in self.cells if cell["l2"] == first):
            raise UsageError(
                f"A heuristic is confirmed with a {first} L2, which the spec rules out. "
                "Set l2 to a state that `where` allows."
            )

    def next_batch(self) -> dict[str, Any]:
        batches = {kernel: survey.next_batch() for kernel, survey in self.surveys.items()}
        return {kernel: batch for kernel, batch in batches.items() if batch}

    def add(self, batch: dict[str, Any]) -> None:
        for kernel, (sizes, numbers) in batch.items():
            survey = self.surveys[kernel]
            caches = self.request.spec.axes["l2"]
            survey.rows += self.rows(survey, sizes, numbers, caches, self.cells)
            survey.batches += 1

    def rows(
        self,
        survey: Survey,
        sizes: Sequence[Any],
        numbers: Sequence[int],
        caches: Sequence[str],
        cells: list[Cell],
    ) -> list[Row]:
        """Their cells are numbered by being added to `cells`."""
        rows = survey.new_rows([tuple(map(tuple, size)) for size in sizes], numbers)
        rows = [row for row in rows if all(cell["l2"] in caches for cell in row.distinct_cells())]
        listed = [cell for row in rows for cell in row.distinct_cells()]
        checked, compiled = with_builds(self.request, listed, self._capability)
        self.compiled = {**self.compiled, **compiled}
        numbered = {cell: replace(cell, index=at) for at, cell in enumerate(checked, len(cells))}
        cells += numbered.values()
        for row in rows:
            row.cells = {number: numbered[cell] for number, cell in row.cells.items()}
            row.present = row.present and numbered[row.present]
        return rows


def trial_of(survey: Survey, fitted: Fitted, row: Row) -> Trial:
    size = survey.space.named(row.size)
    launch = fitted.launch_at(size) and fitted.leaf_of(size).launch
    cell = row.cells.get(survey.number_of(launch)) if launch else None
    return Trial(
        size=size,
        weight=survey.space.weight(row.size),
        is_held_out=row.size in survey.held_out,
        cells=[each.index for each in row.distinct_cells()],
        chosen=(cell.index, launch["policy"]) if cell and launch else None,
        present=(row.present.index, row.present_policy) if row.present else None,
    )


def search_table(planner: Planner, final: Sequence[Row], policies: Sequence[str]) -> list[Any]:
    """A row for each launch that was planned at any size, under each policy."""
    finalists = {replace(c, index=0): c.index for row in final for c in row.distinct_cells()}
    searched = [(row, planner.seen) for survey in planner.surveys.values() for row in survey.rows]
    table: dict[tuple[Cell, str], dict[str, Any]] = {}
    for row, observations in [*searched, *((row, {}) for row in final)]:
        for cell, policy in ((c, policy) for c in row.distinct_cells() for policy in policies):
            seen = observations.get(cell.index) or Observation(0, UNTRIED, reason=cell.impossible)
            times_us = seen.times_us.get(policy, ())
            key = replace(cell, index=0)
            outcome = FINALIST if key in finalists else LOST if times_us else seen.status
            outcome = "skipped" if cell.impossible else outcome
            entry = cell.row() | {
                "cell": finalists.get(key),
                "policy": policy,
                "present": cell == row.present and policy == row.present_policy,
                "outcome": seen.status if seen.status in ("failed", "skipped") else outcome,
                "reason": seen.reason
                or ("time ran out, or it crashed at other sizes" * (outcome == UNTRIED)),
                "samples": len(times_us),
                "time_us": estimate(times_us)[0] if times_us else None,
            }
            table.setdefault((key, policy), entry)
    return list(table.values())


def planned(request: TuningRequest, capability: tuple[int, int]) -> tuple[list[Cell], Compiled]:
    """For a dry run: the first batch."""
    planner = Planner(request, capability)
    return planner.cells, planner.compiled
