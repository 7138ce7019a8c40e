"""The route of a heuristic's pass: size by size, each launch once."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from policybench.gpu.interface import DISAGREES
from policybench.measuring.job import Job
from policybench.measuring.replicate import whole_visit
from policybench.measuring.rounds import Exactly, endless_orders
from policybench.measuring.visits import Process, Visits
from policybench.model.cells import Cell
from policybench.model.launches import Launch
from policybench.tuning.confirm import REFERENCE
from policybench.workloads.workload import Finder

HARMLESS_CAUSES = ("wrong_result", DISAGREES, "compile", "unlaunchable")
"""After any other, the process's context may be damaged."""
_SEARCH_ROUNDS = 9


@dataclass(frozen=True)
class Group:
    """The cells of one size under one set of conditions, but for L2."""

    cells: list[Cell]
    """Those of one launch are next to each other."""
    reference: Cell | None
    """The launch whose result they must match. None stands for the first that runs."""


@dataclass(frozen=True)
class OutOfTime:
    pass


@dataclass(frozen=True)
class Found:
    """What a function launches."""

    kernel: str
    launches: tuple[Launch, ...]


def launch_of(cell: Cell) -> Cell:
    """The same for cells that differ only in L2, which has no bearing on their result."""
    return replace(cell.at(l2=None), index=0)


def visit_groups(
    job: Job, replicate: int, groups: Sequence[Group], until_s: float, process: Process
) -> Visits:
    """A replicate past the spec's is a pass of the search."""
    is_search = replicate >= job.spec.replicates
    for number, group in enumerate(groups):
        if number and time.monotonic() > until_s:
            return process.send(OutOfTime())
        reference = group.reference
        passed = None
        for cell in group.cells:
            workload = job.workloads[cell.kernel]
            visit = replace(
                whole_visit(job, cell, replicate),
                checked=() if launch_of(cell) == passed else job.spec.policy,
                stopping=Exactly(_SEARCH_ROUNDS if is_search else job.spec.rounds),
                reference=replace(reference or cell, index=REFERENCE)
                if workload.needs_reference
                else None,
            )
            if is_search:
                orders = endless_orders(len(job.spec.policy), (job.spec.seed, cell.index))
                visit = replace(visit, arms=job.spec.policy, orders=orders)
            measurement = yield visit
            process.send(measurement)
            if not measurement.ends_cell:
                reference = reference or cell
                passed = launch_of(cell)
                if replicate == 0:
                    found = workload.with_launches(_finder(process), [cell.params])
                    process.send(Found(cell.kernel, found.describe().found_launches()))
            elif measurement.cause not in HARMLESS_CAUSES:
                return
            elif measurement.cell == REFERENCE and reference:
                break


def _finder(process: Process) -> Finder:
    return lambda target, variants: {p: process.device.launches(target, p) for p in variants}
