"""The strategy of `tune` over many sizes."""

import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Self

import msgspec

from policybench.errors import UsageError
from policybench.gpu.interface import DISAGREES
from policybench.measuring.engine import Strategy
from policybench.measuring.job import Job, sized_for, with_traced_builds
from policybench.measuring.planning import with_declared_shapes
from policybench.measuring.progress import Report
from policybench.measuring.provenance import describe
from policybench.measuring.visits import Pass
from policybench.model.cells import Cell
from policybench.model.launches import Launch
from policybench.model.measurement import Measurement
from policybench.model.metadata import GpuInfo, Metadata
from policybench.store.writer import RunWriter
from policybench.tuning.confirm import REFERENCE
from policybench.tuning.kind import TunedRun
from policybench.tuning.messages import Observation
from policybench.tuning.request import TuningRequest
from policybench.tuning.sampling.planner import Planner, search_table, trial_of
from policybench.tuning.sampling.route import Found, Group, OutOfTime, launch_of, visit_groups
from policybench.tuning.sampling.survey import Row
from policybench.tuning.search import failure_seen, times_by_policy

_SEARCH_SHARE = 0.45  # of a budget, and of the progress bar
_LONGEST_SEARCH_S = 180
_FEWEST_HELD_OUT = 8


class HeuristicSearch(Strategy):
    worker_module = "policybench.tuning.sampling.route"

    def __init__(self, request: TuningRequest, gpu: GpuInfo) -> None:
        request = with_declared_shapes(sized_for(gpu, request), gpu.compute_capability)
        self._request = request
        self._planner = planner = Planner(request, gpu.compute_capability)
        self.job = Job(request.spec, [*planner.cells], gpu, request.workloads, planner.compiled, 0)
        self._waiting: list[Group] = []
        self._launches: dict[str, dict[Launch, None]] = {name: {} for name in request.workloads}
        budget_s = request.tuning.budget_s
        self._began_s = time.monotonic()
        self._deadline_s = request.began_s + (budget_s or math.inf)
        self._search_ends_s = self._began_s + _LONGEST_SEARCH_S
        if budget_s:
            self._search_ends_s = self._began_s + _SEARCH_SHARE * (self._deadline_s - self._began_s)

    @classmethod
    def for_gpus(cls, request: TuningRequest, gpus: Sequence[GpuInfo]) -> list[Self]:
        return [cls(request, gpu) for gpu in gpus]

    @property
    def expected_passes(self) -> int:
        return 3 + self.job.spec.replicates

    def describe(self) -> Metadata:
        return describe(TunedRun, self._request.backend, self.job, tuning=self._request.tuning)

    def passes(self, writer: RunWriter) -> Iterator[Pass]:
        planner = self._planner
        planner.seen |= {s["cell"]: Observation(**s) for s in writer.notes.get("observed", ())}
        for batch in writer.notes.get("batch", ()):
            planner.add(batch)
        if "finalists" not in writer.notes:
            yield from self._search(writer)
        yield from self._confirm(writer)

    def _search(self, writer: RunWriter) -> Iterator[Pass]:
        planner = self._planner
        while True:
            rows = [row for survey in planner.surveys.values() for row in survey.rows]
            self._waiting = _groups(rows, {*planner.seen, *self._likely_to_crash()})
            is_late = "late" in writer.notes
            if self._waiting and not is_late:
                # Each batch has a seed of its own, and so its own random input.
                replicate = self.job.spec.replicates + len(writer.notes.get("batch", ()))
                yield self._pass(planner.cells, replicate, self._search_ends_s)
                continue
            batch = {} if is_late else planner.next_batch()
            if not batch:
                return
            writer.note(batch=batch)
            planner.add(batch)

    def _likely_to_crash(self) -> Iterator[int]:
        for survey in self._planner.surveys.values():
            crashing = survey.crashing()
            for row in survey.rows:
                cells = (cell for number, cell in row.cells.items() if number in crashing)
                yield from (cell.index for cell in cells if cell != row.present)

    def _pass(self, cells: Sequence[Cell], replicate: int, until_s: float = math.inf) -> Pass:
        job = replace(self.job, cells=[*cells], compiled=self._planner.compiled)
        if replicate == 0:
            job = with_traced_builds(job, self._request.backend)
        groups = [replace(group, cells=[*group.cells]) for group in self._waiting]
        return Pass(job, replicate, partial(visit_groups, job, replicate, groups, until_s))

    def _confirm(self, writer: RunWriter) -> Iterator[Pass]:
        planner, spec = self._planner, self.job.spec
        (count,) = writer.notes.get("finalists", [self._held_out_count()])
        cells: list[Cell] = []
        rows: list[Row] = []
        heuristics = []
        for kernel, survey in planner.surveys.items():
            sizes = survey.space.every() if survey.space.is_listed else survey.held_out[:count]
            entry, grid = self.job.workloads[kernel].launch_texts()
            fitted = survey.fit(self.job.gpu.name, self._request.tuning.most_leaves, entry, grid)
            numbers = survey.to_confirm(fitted)
            trial_rows = planner.rows(survey, sizes, numbers, spec.axes["l2"][:1], cells)
            if fitted:
                trials = [trial_of(survey, fitted, row) for row in trial_rows]
                heuristics.append(msgspec.structs.replace(fitted, trials=trials))
            rows += trial_rows
        if not heuristics:
            reasons = Counter(seen.reason for seen in planner.seen.values())
            writer.discard()
            raise UsageError(
                f"No size ran. The most common reason: {max(reasons, key=reasons.__getitem__)}"
            )
        if "finalists" not in writer.notes:
            writer.update(heuristics=tuple(heuristics))
            table = search_table(planner, rows, spec.policy)
            writer.note(cells=[cell.row() for cell in cells], search=table, finalists=count)
            for cell in (cell for cell in cells if cell.impossible):
                writer.append(
                    Measurement(cell.index, 0, "skipped", "unlaunchable", cell.impossible)
                )
        for replicate in range(spec.replicates):
            while True:
                measured = writer.measurements
                done = {m.cell for m in measured if m.ends_cell or m.replicate == replicate}
                self._waiting = _groups(rows, done, random.Random(f"{spec.seed} {replicate}"))
                if not self._waiting:
                    break
                yield self._pass(cells, replicate)
            if any(self._launches.values()) and replicate == 0:
                writer.note_launches({name: (*found,) for name, found in self._launches.items()})

    def _held_out_count(self) -> int:
        """As many as the rest of the budget allows, at the pace of the search."""
        surveys = self._planner.surveys.values()
        timed = sum(len({row.size for row in survey.timed_rows()}) for survey in surveys)
        size_s = (time.monotonic() - self._began_s) / max(timed, 1) * len(surveys)
        fitting = (self._deadline_s - time.monotonic()) / (1.5 * size_s * self.job.spec.replicates)
        return int(min(max(fitting, _FEWEST_HELD_OUT), 10_000))

    def record(self, message: Any, writer: RunWriter, report: Report) -> None:
        if isinstance(message, OutOfTime):
            return writer.note(late=True)
        if isinstance(message, Found):
            return self._launches[message.kernel].update(dict.fromkeys(message.launches))
        for measurement in self._attributed(message):
            if "finalists" in writer.notes:
                writer.append(measurement)
            else:
                self._observe(measurement, writer)
        if "finalists" in writer.notes:
            share = (message.replicate + 1) / self.job.spec.replicates
            report(_SEARCH_SHARE + (1 - _SEARCH_SHARE) * share, "confirming on other sizes")
        else:
            share = len(self._planner.seen) / len(self._planner.cells)
            report(_SEARCH_SHARE * share, "timing a sample of the sizes")

    def _attributed(self, measurement: Measurement) -> list[Measurement]:
        """Where the reference launch fails, none of the waiting cells can be checked."""
        group = self._waiting[0]
        ends_group = measurement.cell == REFERENCE and group.reference
        cells = [*group.cells] if ends_group else group.cells[:1]
        del group.cells[: len(cells)]
        if not group.cells:
            self._waiting.pop(0)
        reason = f"the present launch does not run at this size: {measurement.reason}"
        unchecked = replace(measurement, status="skipped", cause="unlaunchable", reason=reason)
        return [
            replace(unchecked if ends_group and c != group.reference else measurement, cell=c.index)
            for c in cells
        ]

    def _observe(self, measurement: Measurement, writer: RunWriter) -> None:
        cell = self._planner.cells[measurement.cell]
        seen = failure_seen(measurement)
        if seen.cause == DISAGREES and not self._request.tuning.present:
            writer.discard()
            raise UsageError(
                f"Two launches of {cell.kernel} disagree, and either could be right: {seen.reason}."
                "\nName a correct launch with --present, or narrow the axes."
            )
        if not measurement.ends_cell:
            work = writer.meta.kernels[cell.kernel].work_to_rank_by(measurement.facts["work"])
            times_us = times_by_policy(measurement, self.job.spec.policy)
            seen = Observation(cell.index, "ok", times_us=times_us, work=work)
        self._planner.seen[cell.index] = seen
        writer.note(observed=vars(seen))


def _groups(rows: Sequence[Row], done: set[int], rng: random.Random | None = None) -> list[Group]:
    alike = defaultdict(list)
    for row in (row for row in rows if row.distinct_cells()):
        alike[launch_of(row.distinct_cells()[0])].append(row)
    groups = []
    for its_rows in alike.values():
        by_launch = zip(*(row.distinct_cells() for row in its_rows), strict=True)
        cells = [c for c in chain(*by_launch) if c.index not in done and not c.impossible]
        if cells:
            groups.append(
                Group(rng.sample(cells, len(cells)) if rng else cells, its_rows[0].present)
            )
    return groups
