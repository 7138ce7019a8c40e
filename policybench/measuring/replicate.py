"""A replicate's route: each cell once, under every arm."""

from collections.abc import Mapping

from policybench.gpu.interface import Device
from policybench.measuring.job import Job
from policybench.measuring.rounds import endless_orders
from policybench.measuring.stopping import Moments, arm_count, stopping_rule
from policybench.measuring.visits import Process, Visit, Visitor, Visits
from policybench.model.cells import Cell
from policybench.model.measurement import Measurement

_CHECKED_REPLICATES = 2


def visit_each(
    job: Job, replicate: int, earlier: Mapping[int, Moments | None], process: Process
) -> Visits:
    """Visit the cells of `earlier` in order. Its values are their moments from other replicates.

    The route ends after the first failed cell, whose kernel may have damaged the context.
    """
    for index, seen in earlier.items():
        measurement = yield whole_visit(job, job.cells[index], replicate, seen, is_in_a_sweep=True)
        process.send_later(measurement)
        if measurement.status == "failed":
            return


def whole_visit(
    job: Job,
    cell: Cell,
    replicate: int,
    earlier: Moments | None = None,
    is_in_a_sweep: bool = False,
) -> Visit:
    spec = job.spec
    arms = len(spec.arms)
    # The baseline goes first: with no reference, its result is what the others must match.
    checked = [*dict.fromkeys([spec.baseline, *spec.policy])]
    if is_in_a_sweep:
        arms = arm_count(spec, cell.index, len(job.cells))
        checked = checked if replicate < _CHECKED_REPLICATES else []
    return Visit(
        cell,
        arms=[*spec.arms.values()][:arms],
        checked=checked,
        orders=endless_orders(arms, (spec.seed, replicate, cell.index)),
        stopping=stopping_rule(spec, job.half_width_in_errors, replicate, earlier, arms),
        is_traced=replicate == 0,
        traces_a_tie=not is_in_a_sweep,
    )


def measure_cell(device: Device, job: Job, cell: Cell) -> Measurement:
    """One replicate of one cell, in this process."""
    return Visitor(job, 0, device).measure(whole_visit(job, cell, 0))
