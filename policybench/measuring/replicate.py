"""A replicate's route: each cell once, under every arm."""

from collections.abc import Mapping

from policybench.gpu.interface import Device
from policybench.measuring.job import Job
from policybench.measuring.rounds import endless_orders
from policybench.measuring.stopping import Moments, stopping_rule
from policybench.measuring.visits import Process, Visit, Visitor, Visits
from policybench.model.cells import Cell
from policybench.model.measurement import Measurement


def visit_each(
    job: Job, replicate: int, earlier: Mapping[int, Moments | None], process: Process
) -> Visits:
    """Visit the cells of `earlier` in order. Its values are their moments from other replicates.

    The route ends after the first failed cell, whose kernel may have damaged the context.
    """
    for index, seen in earlier.items():
        measurement = yield whole_visit(job, job.cells[index], replicate, seen)
        process.send_later(measurement)
        if measurement.status == "failed":
            return


def whole_visit(job: Job, cell: Cell, replicate: int, earlier: Moments | None = None) -> Visit:
    spec = job.spec
    return Visit(
        cell,
        arms=[*spec.arms.values()],
        # The baseline goes first: with no reference, its result is what the others must match.
        checked=[*dict.fromkeys([spec.baseline, *spec.policy])],
        orders=endless_orders(len(spec.arms), (spec.seed, replicate, cell.index)),
        stopping=stopping_rule(spec, job.half_width_in_errors, replicate, earlier),
        is_traced=replicate == 0,
    )


def measure_cell(device: Device, job: Job, cell: Cell) -> Measurement:
    """One replicate of one cell, in this process."""
    return Visitor(job, 0, device).measure(whole_visit(job, cell, 0))
