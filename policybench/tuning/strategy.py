"""The strategy of `tune`: search in one process, then confirm the finalists in several others."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from policybench.errors import PolicybenchError, UsageError
from policybench.gpu.interface import DISAGREES, Backend
from policybench.measuring.engine import Strategy
from policybench.measuring.job import with_builds_of, with_traced_builds
from policybench.measuring.ledger import Ledger
from policybench.measuring.progress import Report
from policybench.measuring.provenance import describe
from policybench.measuring.request import Request
from policybench.measuring.visits import Pass
from policybench.model.cells import Cell, Params
from policybench.model.launches import Launch
from policybench.model.measurement import Measurement
from policybench.model.metadata import GpuInfo, Metadata
from policybench.model.settings_text import settings_text
from policybench.store.writer import RunWriter
from policybench.tuning.candidates import TuningJob, choices_of, tuning_jobs
from policybench.tuning.confirm import REFERENCE, confirm
from policybench.tuning.kind import TunedRun
from policybench.tuning.messages import Entrant, Observation
from policybench.tuning.race import Race, estimate
from policybench.tuning.request import TUNE_WORKER_MODULE, TuningRequest
from policybench.tuning.sampling.strategy import HeuristicSearch
from policybench.tuning.search import (
    UNREPEATABLE,
    Finished,
    GridsFound,
    failure_seen,
    search,
)

_SEARCH_SHARE = 0.7  # of the progress bar
_MOST_FAILURES_BEFORE_SUCCESS = 20
_GRIDS = "fills"
"""The journal's name for the grids that the search added to the spec's."""


class Tune(Strategy):
    worker_module = TUNE_WORKER_MODULE

    def __init__(self, backend: Backend, job: TuningJob) -> None:
        self.job: TuningJob = job
        self._backend = backend

    @classmethod
    def for_gpus(cls, request: TuningRequest, gpus: Sequence[GpuInfo]) -> list[Self]:
        return [cls(request.backend, job) for job in tuning_jobs(request, gpus)]

    @classmethod
    def for_stored_run(cls, request: Request, meta: TunedRun, gpu: GpuInfo) -> Strategy:
        tuned = {n: w.for_tuning(meta.kernels[n].tunable) for n, w in request.workloads.items()}
        again = TuningRequest(request.spec, tuned, request.backend, meta.tuning)
        return strategy_for(again).for_gpus(again, [gpu])[0]

    @property
    def expected_passes(self) -> int:
        return 1 + self.job.spec.replicates

    def describe(self) -> Metadata:
        return describe(TunedRun, self._backend, self.job, tuning=self.job.tuning)

    def passes(self, writer: RunWriter) -> Iterator[Pass]:
        self._load_journal(writer)
        while "finalists" not in writer.notes:
            job = self.job
            (grids,) = writer.notes.get(_GRIDS, [None])
            route = partial(search, job, grids, _observations(writer))
            yield Pass(job, job.spec.replicates, route)
        chosen, reference_cells = writer.notes["finalists"][0]
        final = with_traced_builds(
            _finalists_job(self._candidates, writer.meta, chosen), self._backend
        )
        references = [self._candidates.cells[index] for index in reference_cells]
        for replicate in range(final.spec.replicates):
            # After a failure, the others start that replicate again in a new process.
            while left := _not_yet_confirmed(final, replicate, writer):
                route = partial(confirm, final, replicate, {i: references[i] for i in left})
                yield Pass(final, replicate, route)

    def record(self, message: Any, writer: RunWriter, report: Report) -> None:
        if "finalists" in writer.notes:
            return self._record_final(message, writer, report)
        try:
            if isinstance(message, GridsFound):
                writer.note(**{_GRIDS: message.grids})
                self._load_journal(writer)
            elif isinstance(message, Finished):
                _end_search(self._candidates, self._race, message, writer)
            else:
                self._record_probe(message, writer, report)
        except UsageError:
            writer.discard()  # it could never be finished with these settings
            raise

    def _load_journal(self, writer: RunWriter) -> None:
        grids = writer.notes.get(_GRIDS, [()])[0]
        earlier = _observations(writer)
        # A budget may stop the compiler sooner than it did before the run was interrupted.
        cells = self.job.with_extra_grids(grids).cells
        self.job = with_builds_of([cells[seen.cell] for seen in earlier], self.job, self._backend)
        self._candidates = replace(self.job, cells=cells)
        self._race = self._candidates.race(earlier)
        self._tried = {seen.cell for seen in earlier}

    def _record_probe(
        self, seen: Observation | Measurement, writer: RunWriter, report: Report
    ) -> None:
        if isinstance(seen, Measurement):
            seen = failure_seen(seen)
        if seen.status != "ok":
            _raise_if_fatal(self._candidates, self._race, seen)
        self._race.add(seen)
        writer.note(observed=vars(seen))
        self._tried.add(seen.cell)
        count = len(self._candidates.cells)
        report(_SEARCH_SHARE * len(self._tried) / count, f"searching {count:,} launches")

    def _record_final(self, measurement: Measurement, writer: RunWriter, report: Report) -> None:
        if measurement.cell == REFERENCE:
            raise PolicybenchError(
                "The launch that the finalists are checked against ran at first, and has "
                f"now failed: {measurement.reason}"
            )
        writer.append(measurement)
        share = (measurement.replicate + 1) / self.job.spec.replicates
        report(_SEARCH_SHARE + (1 - _SEARCH_SHARE) * share, "confirming the finalists")


def strategy_for(request: TuningRequest) -> type[Strategy]:
    return HeuristicSearch if request.tuning.samples_sizes else Tune


def _observations(writer: RunWriter) -> list[Observation]:
    return [Observation(**seen) for seen in writer.notes.get("observed", ())]


def _not_yet_confirmed(final: TuningJob, replicate: int, writer: RunWriter) -> list[int]:
    ledger = Ledger(final.spec, writer.measurements)
    return [cell.index for cell in final.cells if ledger.lacks(cell, replicate)]


def _raise_if_fatal(job: TuningJob, race: Race, seen: Observation) -> None:
    """Raise if no winner could be trusted after this skipped or failed probe."""
    cell = job.cells[seen.cell]
    entrant = race.entrants[seen.cell]
    name = _launch_name(job, cell)
    reference = race.references.get(entrant.problem)
    is_reference = reference == seen.cell and job.reference_if_needed(cell)
    if is_reference or (entrant.is_present and (seen.cell, entrant.policies[0]) in race.times_us):
        raise PolicybenchError(f"{name} ran at first, and has now failed: {seen.reason}")
    if entrant.is_present:
        raise UsageError(f"present: {name} is {seen.status}: {seen.reason}")
    if reference is None:
        failures = [each for each in (*race.ended.values(), seen) if each.status == "failed"]
        of_problem = [e for e in failures if race.entrants[e.cell].problem == entrant.problem]
        if sum(each.cause != "compile" for each in of_problem) >= _MOST_FAILURES_BEFORE_SUCCESS:
            raise UsageError(
                f"The first {len(of_problem)} launches all failed, such as {name}: {seen.reason}\n"
                "Name one that works with --present, or narrow the axes."
            )
        return
    other = _launch_name(job, job.cells[reference])
    if seen.cause == UNREPEATABLE:
        raise UsageError(
            f"{other} gives a different result each time it is built, so launches cannot be "
            "compared. Have the factory make the same input at every call."
        )
    if seen.cause == DISAGREES and not job.tuning.present:
        raise UsageError(
            f"Two launches disagree, and either could be right. Checked against {other}, {name} "
            f"fails: {seen.reason}.\nName a correct launch with --present, or narrow the axes. "
            "An array that may differ between launches needs check = false."
        )


def _launch_name(job: TuningJob, cell: Cell) -> str:
    """The launch, in the words that --present takes."""
    workload = job.workloads[cell.kernel]
    choices = (c for c in choices_of(cell, workload) if c[0] not in workload.decided_axes)
    return f"{cell.kernel} ({settings_text(each for each in choices if each[1] != '')})"


def _end_search(job: TuningJob, race: Race, finished: Finished, writer: RunWriter) -> None:
    chosen = race.finalists()
    if not chosen:
        reason, _ = Counter(seen.reason for seen in race.ended.values()).most_common(1)[0]
        raise UsageError(
            f"None of the {len(job.cells):,} launches ran. The most common reason: {reason}"
        )
    writer.note_launches(finished.launches)
    numbers = {index: n for n, index in enumerate(chosen)}
    rows = [c.row() for c in job.cells]
    table = []
    for index, policy, outcome, reason in race.outcomes():
        times_us = race.times_us.get((index, policy), ())
        entrant = race.entrants[index]
        table.append(
            rows[index]
            | {"cell": numbers.get(index), "policy": policy, "outcome": outcome, "reason": reason}
            | {
                "present": entrant.is_present
                and policy == _present_arm(entrant, job.present[index])
            }
            | {"samples": len(times_us), "time_us": estimate(times_us)[0] if times_us else None}
        )
    reference_cells = [race.references.get(race.entrants[index].problem, index) for index in chosen]
    cells = _finalists_job(job, writer.meta, chosen).cells
    writer.note(
        cells=[cell.row() for cell in cells], search=table, finalists=[chosen, reference_cells]
    )


def _present_arm(entrant: Entrant, policy: object) -> object:
    """The policy of the present launch. A launch with no cluster has only one."""
    return policy if policy in entrant.policies else entrant.policies[0]


def _finalists_job(job: TuningJob, meta: Metadata, chosen: Sequence[int]) -> TuningJob:
    """The job of the finalists alone. A function's cells now show the shape that it launches."""

    def find(target: Any, variants: Sequence[Params]) -> dict[Params, list[Launch]]:
        launches = meta.kernels[target.name].found_launches()
        return {
            variant: [k for k in launches if k.params == settings_text(variant)]
            for variant in variants
        }

    finalists = [job.cells[index] for index in chosen]
    workloads = job.workloads_with_launches(find, finalists)
    cells = [
        replace(workloads[cell.kernel].as_launched(cell), index=number)
        for number, cell in enumerate(finalists)
    ]
    return replace(job, cells=cells, workloads=workloads)
