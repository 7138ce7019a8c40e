"""Take a tuning job from its candidates to a finished run, from wherever its journal has got to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from threading import Event
from typing import Any

from policybench.analysis.race import Race, estimate
from policybench.errors import PolicybenchError, UsageError
from policybench.gpu.interface import DISAGREES, Backend
from policybench.measuring.job import with_builds_of, with_traced_builds
from policybench.measuring.progress import Report
from policybench.measuring.replicates import Ledger, fresh_workers, start_task
from policybench.measuring.request import TUNING_MODULE
from policybench.measuring.tuning.candidates import TuningJob, choices_of
from policybench.measuring.tuning.checks import Busy
from policybench.measuring.tuning.confirm import REFERENCE, confirm
from policybench.measuring.tuning.search import UNREPEATABLE, Finished, search
from policybench.model.cells import Cell, Params, params_text
from policybench.model.measurement import Measurement
from policybench.model.metadata import Launch, Metadata
from policybench.model.search import Entrant, Observation
from policybench.store.writer import RunWriter
from policybench.workers.process import SETUP_LIMIT_S, Worker, WorkerLost

_SEARCH_SHARE = 0.7  # of the progress bar
_MOST_FAILURES_FIRST = 20


def tune_job(
    backend: Backend, job: TuningJob, writer: RunWriter, stop: Event, report: Report
) -> None:
    # A budget may stop the compiler sooner than it did before the run was interrupted.
    cells = job.with_fills(writer.notes.get("fills", [()])[0]).cells
    job = with_builds_of(
        [cells[seen["cell"]] for seen in writer.notes.get("observed", ())], job, backend
    )
    with closing(fresh_workers(backend, stop, TUNING_MODULE, 1 + job.spec.replicates)) as workers:
        try:
            while "finalists" not in writer.notes:
                _search(next(workers), job, writer, report)
        except UsageError:
            writer.discard()  # it could never be finished with these settings
            raise
        job = job.with_fills(writer.notes["fills"][0])
        chosen, held_to = writer.notes["finalists"][0]
        final = with_traced_builds(_final(job, writer.meta, chosen), backend)
        references = [job.cells[index] for index in held_to]
        for measurement in _confirmed(workers, final, references, writer):
            writer.append(measurement)
            share = (measurement.replicate + 1) / job.spec.replicates
            report(_SEARCH_SHARE + (1 - _SEARCH_SHARE) * share, "confirming the finalists")


def _search(worker: Worker, job: TuningJob, writer: RunWriter, report: Report) -> None:
    """As far as one worker gets."""
    earlier = [Observation(**seen) for seen in writer.notes.get("observed", ())]
    (fills,) = writer.notes.get("fills", [None])
    writer.note_topology(start_task(worker, job, partial(search, job, fills, earlier)))
    try:
        found = worker.receive(SETUP_LIMIT_S)
    except WorkerLost as lost:
        raise PolicybenchError(f"Cannot list the grids to try: {lost}") from None
    if fills is None:
        writer.note("fills", found)
    job = job.with_fills(found)
    race, met = job.race(), {seen.cell for seen in earlier}
    for seen in earlier:
        race.add(seen)
    for message in _messages(worker, job.spec.timeout):
        if isinstance(message, Finished):
            return _end_search(job, race, message, writer)
        if isinstance(message, tuple):
            message = Observation(message[0], "failed", message[1].cause, str(message[1]))
        if message.status != "ok":
            _require_answerable(job, race, message)
        race.add(message)
        writer.note("observed", vars(message))
        met.add(message.cell)
        report(_SEARCH_SHARE * len(met) / len(job.cells), f"searching {len(job.cells):,} launches")


def _messages(worker: Worker, timeout_s: float) -> Iterator[Any]:
    """What it sends until it ends. If it is lost: the cell that it was busy with, and the loss."""
    busy: Busy | None = None
    while True:
        try:
            is_launching = busy and busy.is_launching
            message = worker.receive(timeout_s if is_launching else max(timeout_s, SETUP_LIMIT_S))
        except WorkerLost as lost:
            if busy is None:
                raise PolicybenchError(f"A worker was lost between launches: {lost}") from None
            yield busy.cell, lost
            return
        if message is None:
            return
        busy = message if isinstance(message, Busy) else None
        if busy is None:
            yield message


def _require_answerable(job: TuningJob, race: Race, seen: Observation) -> None:
    """Raise if, after that trouble, no winner could be trusted."""
    cell, entrant = job.cells[seen.cell], race.entrants[seen.cell]
    name, reference = _named(job, cell), race.references.get(entrant.problem)
    is_reference = reference == seen.cell and not job.workloads[cell.kernel].checks_itself
    if is_reference or (entrant.is_present and (seen.cell, entrant.policies[0]) in race.times_us):
        raise PolicybenchError(f"{name} ran at first, and has now failed: {seen.reason}")
    if entrant.is_present:
        raise UsageError(f"present: {name} is {seen.status}: {seen.reason}")
    if reference is None:
        failures = [each for each in (*race.ended.values(), seen) if each.status == "failed"]
        own = [e for e in failures if race.entrants[e.cell].problem == entrant.problem]
        if sum(each.cause != "compile" for each in own) >= _MOST_FAILURES_FIRST:
            raise UsageError(
                f"The first {len(own)} launches all failed, such as {name}: {seen.reason}\n"
                "Name one that works with --present, or narrow the axes."
            )
        return
    other = _named(job, job.cells[reference])
    if seen.cause == UNREPEATABLE:
        raise UsageError(
            f"{other} gives another result each time that it is made, so launches cannot be "
            "compared. Have the factory make the same input at every call."
        )
    if seen.cause == DISAGREES and not job.tuning.present:
        raise UsageError(
            f"Two launches disagree, and nothing says which is right. Held to {other}, {name} "
            f"fails: {seen.reason}.\nName a right one with --present, or narrow the axes. An array "
            "that may differ between launches needs check = false."
        )


def _named(job: TuningJob, cell: Cell) -> str:
    """In the words that --present takes."""
    workload = job.workloads[cell.kernel]
    choices = cell.params[:-1] if workload.makes_own_launches else choices_of(cell, workload)
    return (
        f"{cell.kernel} ({' '.join(f'{name}={value}' for name, value in choices if value != '')})"
    )


def _end_search(job: TuningJob, race: Race, finished: Finished, writer: RunWriter) -> None:
    if not (chosen := race.finalists()):
        reason, _ = Counter(seen.reason for seen in race.ended.values()).most_common(1)[0]
        raise UsageError(f"None of the {len(job.cells):,} launches ran. The usual reason: {reason}")
    writer.note_launches(finished.launches)
    numbers, rows = {index: n for n, index in enumerate(chosen)}, [c.row() for c in job.cells]
    present_policy, table = job.tuning.present and job.tuning.present["policy"], []
    for index, policy, outcome, reason in race.outcomes():
        times_us = race.times_us.get((index, policy), ())
        entrant = race.entrants[index]
        table.append(
            rows[index]
            | {"cell": numbers.get(index), "policy": policy, "outcome": outcome, "reason": reason}
            | {"present": entrant.is_present and policy == _present_arm(entrant, present_policy)}
            | {"samples": len(times_us), "time_us": estimate(times_us)[0] if times_us else None}
        )
    held_to = [race.references.get(race.entrants[index].problem, index) for index in chosen]
    cells = _final(job, writer.meta, chosen).cells
    writer.replan(cells, table, finalists=[chosen, held_to])


def _present_arm(entrant: Entrant, policy: object) -> object:
    """A launch with no cluster has a single candidate."""
    return policy if policy in entrant.policies else entrant.policies[0]


def _final(job: TuningJob, meta: Metadata, chosen: Sequence[int]) -> TuningJob:
    """The job of the finalists alone. A function's cells now show the shape that it launches."""

    def find(target: Any, variants: Sequence[Params]) -> dict[Params, list[Launch]]:
        launches = meta.kernels[target.name].launches or ()
        return {own: [k for k in launches if k.params == params_text(own)] for own in variants}

    cells, workloads = [], dict(job.workloads)
    for name, workload in job.workloads.items():
        variants = [job.cells[i].params[:-1] for i in chosen if job.cells[i].kernel == name]
        workloads[name] = workload.with_launches(find, variants)
    for number, cell in enumerate(job.cells[index] for index in chosen):
        if workloads[cell.kernel].makes_own_launches:
            (cell,) = workloads[cell.kernel].adapt(replace(cell, params=cell.params[:-1]))
        cells.append(replace(cell, index=number))
    return replace(job, cells=cells, workloads=workloads)


def _confirmed(
    workers: Iterator[Worker], job: TuningJob, references: Sequence[Cell], writer: RunWriter
) -> Iterator[Measurement]:
    """After a failure, the others start that replicate again in a new process."""
    ledger = Ledger(writer.measurements)
    for replicate in range(job.spec.replicates):
        while wanted := {
            c.index: references[c.index] for c in job.cells if ledger.lacks(c, replicate)
        }:
            start_task(worker := next(workers), job, partial(confirm, job, replicate, wanted))
            for message in _messages(worker, job.spec.timeout):
                if isinstance(message, tuple):
                    index, lost = message
                    message = Measurement(
                        index, replicate, "failed", lost.cause, str(lost), lost.log
                    )
                if message.cell == REFERENCE:
                    raise PolicybenchError(
                        "The launch that the finalists are checked against ran at first, and has "
                        f"now failed: {message.reason}"
                    )
                yield ledger.enter(message)
