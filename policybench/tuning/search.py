"""The route of a search: the visits that the race asks for, for as long as the budget allows."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from policybench.gpu.interface import DISAGREES, Device
from policybench.measuring.rounds import Exactly, endless_orders
from policybench.measuring.visits import Process, Visit, Visits
from policybench.model.cells import Cell, Params
from policybench.model.launches import Launch
from policybench.model.measurement import Measurement
from policybench.tuning.candidates import TuningJob, conditions_of, find_full_grids
from policybench.tuning.confirm import TURNS
from policybench.tuning.messages import Observation, Probe
from policybench.tuning.race import FINALISTS, Race

UNREPEATABLE = "unrepeatable"
_WRONG_RESULT_CAUSES = ("wrong_result", DISAGREES)
_EXPLORING_SHARE_OF_SEARCH = 0.75
_MIN_SEARCH_SHARE_OF_BUDGET = 0.25


@dataclass(frozen=True)
class GridsFound:
    grids: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Finished:
    launches: dict[str, tuple[Launch, ...]]
    """By kernel, what the finalists of a function launch."""


def search(
    job: TuningJob,
    grids: Sequence[Sequence[int]] | None,
    earlier: Sequence[Observation],
    process: Process,
) -> Visits:
    """Send `GridsFound` if `grids` is None, an observation after each probe, and `Finished`.

    The route ends early if a failure may have damaged the context.
    """
    if grids is None:
        process.send(GridsFound(grids := find_full_grids(job, process.device)))
    job = job.with_extra_grids(grids)
    budget = _Budget(job, process.began_s)
    race = job.race(earlier)
    while probes := race.next_probes(*(pace := budget.pace())):
        for probe in probes:
            seen, can_continue = yield from _observe(job, race, probe)
            race.add(seen)
            process.send(seen)
            if not can_continue:
                return
            if budget.count_probe() != pace:
                break
    process.send(
        Finished(_launches(job, [job.cells[index] for index in race.finalists()], process.device))
    )


def failure_seen(failure: Measurement) -> Observation:
    return Observation(failure.cell, failure.status, failure.cause, failure.reason)


def _observe(
    job: TuningJob, race: Race, probe: Probe
) -> Generator[Visit, Measurement, tuple[Observation, bool]]:
    """Returns what was seen, and whether this process can still be trusted."""
    cell = job.cells[probe.cell]
    problem = race.entrants[probe.cell].problem
    workload = job.workloads[cell.kernel]
    reference = job.cells[race.references.get(problem, probe.cell)]
    visit = Visit(
        cell,
        probe.policies,
        checked=probe.checked if problem in race.references else probe.policies,
        orders=endless_orders(len(probe.policies), (job.spec.seed, cell.index, probe.rounds)),
        stopping=Exactly(probe.rounds),
        reference=job.reference_if_needed(reference),
    )
    measurement = yield visit
    if not measurement.ends_cell:
        work = job.records[cell.kernel].work_to_rank_by(measurement.facts["work"])
        times_us = times_by_policy(measurement, probe.policies)
        return Observation(cell.index, "ok", "", "", times_us, [*visit.checked], work), True
    seen = failure_seen(measurement)
    if seen.cause not in _WRONG_RESULT_CAUSES or cell is reference:
        return seen, seen.status == "skipped" or seen.cause == "compile"
    # A launch with a wrong result may also have written over the input. If so, it is to blame.
    baseline = [job.spec.baseline]
    again = replace(reference, index=cell.index)
    recheck = yield replace(visit, cell=again, arms=baseline, checked=baseline, stopping=Exactly(0))
    if recheck.ends_cell and not workload.can_repeat_input:
        seen = replace(seen, cause=UNREPEATABLE)
    return seen, not recheck.ends_cell


def times_by_policy(measurement: Measurement, policies: Sequence[str]) -> dict[str, list[float]]:
    times_us: dict[str, list[float]] = {policy: [] for policy in policies}
    for order, timed in zip(measurement.orders, measurement.times_us, strict=True):
        for arm, time_us in zip(order, timed, strict=True):
            times_us[policies[arm]].append(time_us)
    return times_us


def _launches(
    job: TuningJob, finalists: Sequence[Cell], device: Device
) -> dict[str, tuple[Launch, ...]]:
    def find(target: Any, variants: Sequence[Params]) -> dict[Params, list[Launch]]:
        return {params: device.launches(target, params) for params in variants}

    workloads = job.workloads_with_launches(find, finalists)
    return {name: workload.describe().found_launches() for name, workload in workloads.items()}


class _Budget:
    """Reserves time for the confirming processes, estimated from the speed of this one."""

    def __init__(self, job: TuningJob, began_s: float) -> None:
        self._job = job
        self._began_s = began_s
        self._ready_s = 0.0
        self._probes = 0
        self._sets = len({conditions_of(cell, job.workloads[cell.kernel]) for cell in job.cells})

    def count_probe(self) -> tuple[bool, bool]:
        self._probes += 1
        self._ready_s = self._ready_s or time.monotonic()
        return self.pace()

    def pace(self) -> tuple[bool, bool]:
        """Whether there is time to try new cells, and whether there is time to refine the best."""
        job = self._job
        now_s = time.monotonic()
        if not job.tuning.budget_s or not self._ready_s:
            return True, True
        spent_s = now_s - self._ready_s
        visits = self._sets * (FINALISTS + 1) * TURNS
        process_s = self._ready_s - self._began_s + visits * spent_s / self._probes
        allowed_s = job.deadline_s - job.spec.replicates * process_s - self._ready_s
        least_s = min(
            _MIN_SEARCH_SHARE_OF_BUDGET * job.tuning.budget_s, job.deadline_s - self._ready_s
        )
        allowed_s = max(allowed_s, least_s)
        return spent_s < _EXPLORING_SHARE_OF_SEARCH * allowed_s, spent_s < allowed_s
