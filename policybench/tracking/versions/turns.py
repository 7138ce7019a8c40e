"""A worker's part: stage both versions of a series, check one by the other, and time them."""

import pickle
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from policybench.gpu.interface import DISAGREES, CellFailure, Device, Trial
from policybench.measuring.job import Job
from policybench.measuring.rounds import Rounds, endless_orders
from policybench.measuring.visits import Process, Visit, Visits
from policybench.model.arithmetic import Impossible
from policybench.model.cells import Cell
from policybench.model.measurement import times_by_arm
from policybench.model.spec import Spec
from policybench.model.values import shape_name
from policybench.tracking.versions.imports import import_from, imported_from
from policybench.tracking.versions.kind import BASE
from policybench.tracking.versions.trees import Trees
from policybench.workloads.workload import Unlaunchable

_MORE_ROUNDS_UNTIL_S = 0.1
_MOST_KEPT_BYTES = 8 * 2**30


@dataclass(frozen=True)
class Described:
    """A row of the `versions` table."""

    row: dict[str, Any]


@dataclass(frozen=True)
class PairedJob(Job):
    """It is the new version's job."""

    base: Job
    partners: Mapping[int, Cell]
    base_policies: Mapping[str, str]
    trees: Trees
    scratch: Path

    @property
    def arms(self) -> list[str]:
        return [*self.spec.policy, *(BASE + policy for policy in self.spec.policy)]

    def is_function(self, cell: Cell) -> bool:
        return bool(self.workloads[cell.kernel].own_baseline)


@dataclass(frozen=True)
class UntilPrecise:
    """Twice the rounds again while a ratio's error is over a quarter of the threshold."""

    spec: Spec

    def rounds_wanted(self, so_far: Rounds, expects_a_tie: bool) -> int:
        done = so_far.tried[0]
        if not done or so_far.wall_s > _MORE_ROUNDS_UNTIL_S:
            return self.spec.rounds
        times = times_by_arm(so_far.orders, so_far.times_us, len(so_far.tried))
        errors = (times / times.mean(axis=0)).std(axis=0) * np.sqrt(2 / len(times))
        is_precise = errors.max() <= self.spec.threshold / 4
        return done if is_precise else min(2 * done, self.spec.max_rounds)


class _Checked:
    """A trial that a `Visit` only has to time."""

    def __init__(self, trial: Trial, checks: Any) -> None:
        self._trial = trial
        self._checks = checks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)

    def check(self, *policies: str) -> None:
        self._checks()


def take_turns(
    job: PairedJob, replicate: int, version: str, cells: Sequence[Cell], process: Process
) -> Visits:
    """Two versions of a function cannot share a process, so `version` says whose this one is."""
    import_from(job.trees, job.trees.base if version == "base" else job.trees.new)
    for cell in cells:
        rows: list[dict[str, Any]] = []
        arms, first_arm = job.arms, 0
        stage = partial(_both_kernels, job, cell, process.device, replicate, rows)
        if job.is_function(cell):
            is_base = version == "base"
            arms = [job.base_policies[p] if is_base else p for p in job.spec.policy]
            first_arm = len(arms) * is_base
            stage = partial(_one_function, job, cell, process.device, version, replicate, rows)
        measurement = yield Visit(
            cell,
            arms,
            checked=arms,
            orders=endless_orders(len(arms), (job.spec.seed, replicate, cell.index)),
            stopping=UntilPrecise(job.spec),
            stage=stage,
        )
        for row in rows if replicate == 0 else ():
            process.send_later(Described({"cell": cell.index, **row}))
        if version == "base" and measurement.ends_cell:
            measurement = replace(measurement, reason=f"in the base, {measurement.reason}")
        orders = [[first_arm + arm for arm in order] for order in measurement.orders]
        process.send_later(replace(measurement, orders=orders))
        if measurement.status == "failed" and measurement.cause != DISAGREES:
            return


def _both_kernels(
    job: PairedJob, cell: Cell, device: Device, replicate: int, rows: list[dict[str, Any]]
) -> Any:
    """A build has an offset of its own, so they are loaded in a random order."""
    policies = job.spec.policy
    theirs = [job.base_policies[policy] for policy in policies]
    versions: list[tuple[str, Job, Cell, Sequence[str]]] = [("new", job, cell, policies)]
    if cell.index in job.partners:
        versions.append(("base", job.base, job.partners[cell.index], theirs))
    problem = cell.problem(job.workloads[cell.kernel].tunable)
    trials: dict[str, Trial] = {}
    reasons = {"base": "the base has no such cell"}
    for version, its_job, its_cell, its_policies in random.sample(versions, len(versions)):
        try:
            kernel: Any = its_job.workloads[cell.kernel]
            binaries = its_job.binaries(its_cell)[:1]
            trials[version] = device.stage_kernel(its_cell, kernel, binaries, its_policies, problem)
            rows.append(_kernel_row(version, its_cell, its_policies, trials[version]))
        except CellFailure as failure:
            raise failure if version == "new" else _in_the_base(failure) from None
        except (Unlaunchable, Impossible) as reason:
            if version == "base" and replicate:  # it did launch in the first
                raise _in_the_base(CellFailure("unlaunchable", str(reason))) from None
            reasons[version] = str(reason)
    if "new" not in trials:
        raise (
            CellFailure("unlaunchable", reasons["new"]) if trials else Unlaunchable(reasons["new"])
        )
    new, base = trials["new"], trials.get("base")
    if base is None:  # the new version is still checked, and stands in for the base's arms
        rows.append({"version": "base", "note": reasons["base"]})
        theirs = list(policies)

    def checks() -> None:
        new.check(*policies)
        try:
            if base:
                base.expect_answer(new.answer())
                base.check(*theirs)
        except CellFailure as failure:
            raise _differing(failure) from None

    arms = {BASE + ours: policy for ours, policy in zip(policies, theirs, strict=True)}
    return _Checked(new.beside(base or new, arms), checks)


def _kernel_row(version: str, cell: Cell, policies: Sequence[str], trial: Trial) -> dict[str, Any]:
    facts = trial.facts
    cluster = f"cluster {shape_name(cell.cluster)}" if cell.has_cluster else "no cluster"
    policy = policies if len(policies) == 1 else []
    return {
        "version": version,
        "launch": ", ".join(
            [cluster, f"{facts.blocks:,} blocks", f"{cell['block_size']} threads", *policy]
        ),
        "registers": facts.registers,
        "spill_bytes": facts.spill_bytes,
        "occupancy": facts.occupancy,
    }


def _one_function(
    job: PairedJob, cell: Cell, device: Device, version: str, replicate: int, rows: list[Any]
) -> Any:
    is_base = version == "base"
    its_job, its_cell = (job.base, job.partners[cell.index]) if is_base else (job, cell)
    policies = [job.base_policies[p] if is_base else p for p in job.spec.policy]
    trial = its_job.stage(device, its_cell, policies=policies)
    launches = device.launches(its_job.workloads[cell.kernel], its_cell.params)
    shapes = (f"cluster {shape_name(k.cluster)}" if k.cluster else "no cluster" for k in launches)
    modules = imported_from(job.trees, job.trees.base if is_base else job.trees.new)
    rows.append(
        {
            "version": version,
            "launch": " + ".join(dict.fromkeys(shapes)),
            "registers": max((each.registers for each in launches), default=None),
            "occupancy": min((each.occupancy for each in launches), default=None),
            "imports": "\n".join(modules),
        }
    )

    def checks() -> None:
        trial.check(*policies)
        if replicate == 0 and cell.index in job.partners:
            rows[-1]["note"] = _against_the_other_process(trial, job, cell, policies[0])

    return _Checked(trial, checks)


def _against_the_other_process(trial: Trial, job: PairedJob, cell: Cell, policy: str) -> str:
    """The first of the two leaves its result in a file. Returns why they were not compared."""
    path = job.scratch / f"answer-{job.gpu.uuid}-{cell.index}"
    answer = trial.answer()
    if not getattr(answer, "outputs", True):
        return "its results were not compared, as it has no outputs that repeat"
    if not path.exists():
        if sum(each.stat().st_size for each in job.scratch.glob("answer-*")) > _MOST_KEPT_BYTES:
            return "its results were not compared, as those of all the sizes take over 8 GiB"
        path.write_bytes(pickle.dumps(answer))
        return ""
    try:
        trial.expect_answer(pickle.loads(path.read_bytes()))
        trial.check(policy)
    except CellFailure as failure:
        raise _differing(failure) from None
    return ""


def _in_the_base(failure: CellFailure) -> CellFailure:
    return CellFailure(failure.cause, f"in the base, {failure}")


def _differing(failure: CellFailure) -> CellFailure:
    if failure.cause not in (DISAGREES, "wrong_result"):
        return _in_the_base(failure)
    return CellFailure(DISAGREES, f"the two versions give different results: {failure}")
