"""A worker's task: make the visits that the race asks for, for as long as the budget allows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from policybench.analysis.race import FINALISTS, Race
from policybench.gpu.interface import DISAGREES, Backend, Device, Trial
from policybench.measuring.cell import cause_and_reason
from policybench.measuring.rounds import Rounds, round_orders, time_batch
from policybench.measuring.tuning.candidates import TuningJob, conditions_of, find_fills
from policybench.measuring.tuning.checks import Examiner
from policybench.measuring.tuning.confirm import PASSES
from policybench.model.cells import Cell, Params
from policybench.model.metadata import Launch
from policybench.model.search import Observation, Visit
from policybench.workloads.workload import Unlaunchable

WRONG = ("wrong_result", DISAGREES)
UNREPEATABLE = "unrepeatable"
_EXPLORING, _LEAST_SEARCH = 0.75, 0.25  # of the search's time, and of the budget


@dataclass(frozen=True)
class Finished:
    launches: dict[str, tuple[Launch, ...] | None]
    """By kernel, what the finalists of a function launch."""


def search(
    job: TuningJob,
    fills: Sequence[Sequence[int]] | None,
    earlier: Sequence[Observation],
    backend: Backend,
    send: Callable[[Any], None],
) -> None:
    """It sends the topology and the fills, then what it is `Busy` with, and an
    observation after each visit. It ends with `Finished`, or with None if its context is suspect.
    """
    clock, device = _Clock(job), backend.open(job.gpu, (job.spec.seed, job.spec.replicates))
    send(device.topology())
    send(fills := find_fills(job, device) if fills is None else fills)
    job = job.with_fills(fills)
    race, examiner = job.race(), Examiner(job, device, send)
    for seen in earlier:
        race.add(seen)
    while visits := race.next_visits(*(pace := clock.pace())):
        for visit in visits:
            seen, can_go_on = _observe(job, race, examiner, visit)
            race.add(seen)
            send(seen)
            if not can_go_on:
                return send(None)
            if clock.count_visit() != pace:
                break
    send(Finished(_launches(job, [job.cells[index] for index in race.finalists()], device)))


def _observe(
    job: TuningJob, race: Race, examiner: Examiner, visit: Visit
) -> tuple[Observation, bool]:
    cell, checked = job.cells[visit.cell], visit.checked
    workload, problem = job.workloads[cell.kernel], race.entrants[cell.index].problem
    if problem not in race.references:
        checked = visit.policies
    launching = reference = job.cells[race.references.get(problem, cell.index)]
    try:
        examiner.learn(reference)
        launching = cell
        trial = examiner.stage(cell, visit.policies)
        for policy in checked:
            trial.check(policy)
        times_us = _time(trial, visit, (job.spec.seed, cell.index, visit.rounds))
    except Exception as error:
        if problem not in race.references:
            examiner.forget()
        if isinstance(error, Unlaunchable):
            return Observation(launching.index, "skipped", "unlaunchable", str(error)), True
        cause, reason = cause_and_reason(error)
        is_harmless = cause == "compile" or (cause in WRONG and cell is not reference)
        if is_harmless and cause in WRONG and not examiner.still_holds(reference, cell):
            is_harmless, cause = False, UNREPEATABLE if workload.makes_own_launches else cause
        return Observation(launching.index, "failed", cause, reason), is_harmless
    # A user's launches all have one result, so it is their times that count.
    work = trial.facts.work if workload.checks_itself else None
    return Observation(cell.index, "ok", "", "", times_us, list(checked), work or 1.0), True


def _time(trial: Trial, visit: Visit, seed: Sequence[int]) -> dict[str, list[float]]:
    rounds, policies = Rounds(), list(visit.policies)
    time_batch(trial, policies, round_orders(len(policies), visit.rounds, seed), rounds)
    times_us: dict[str, list[float]] = {policy: [] for policy in policies}
    for order, timed in zip(rounds.orders, rounds.times_us, strict=True):
        for arm, time_us in zip(order, timed, strict=True):
            times_us[policies[arm]].append(time_us)
    return times_us


def _launches(
    job: TuningJob, finalists: Sequence[Cell], device: Device
) -> dict[str, tuple[Launch, ...] | None]:
    def find(target: Any, variants: Sequence[Params]) -> dict[Params, list[Launch]]:
        return {params: device.launches(target, params) for params in variants}

    return {
        name: workload.with_launches(
            find, [*dict.fromkeys(cell.params[:-1] for cell in finalists if cell.kernel == name)]
        )
        .describe()
        .launches
        for name, workload in job.workloads.items()
        if workload.makes_own_launches
    }


class _Clock:
    """It keeps back what the confirming processes will need, going by this one."""

    def __init__(self, job: TuningJob) -> None:
        self._job, self._began_s, self._ready_s, self._visits = job, time.monotonic(), 0.0, 0
        self._sets = len({conditions_of(cell, job.workloads[cell.kernel]) for cell in job.cells})

    def count_visit(self) -> tuple[bool, bool]:
        self._visits += 1
        self._ready_s = self._ready_s or time.monotonic()
        return self.pace()

    def pace(self) -> tuple[bool, bool]:
        """Whether there is time to try new cells, and to look closer at the best."""
        job, now_s = self._job, time.monotonic()
        if not job.tuning.budget_s or not self._ready_s:
            return True, True
        spent_s = now_s - self._ready_s
        visits = self._sets * (FINALISTS + 1) * PASSES
        process_s = self._ready_s - self._began_s + visits * spent_s / self._visits
        allowed_s = job.deadline_s - job.spec.replicates * process_s - self._ready_s
        least_s = min(_LEAST_SEARCH * job.tuning.budget_s, job.deadline_s - self._ready_s)
        allowed_s = max(allowed_s, least_s)
        return spent_s < _EXPLORING * allowed_s, spent_s < allowed_s
