"""Take a job through its replicates, replacing workers as they finish or fail."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from threading import Event

from policybench.engine.job import Job
from policybench.engine.measure import measure_cells
from policybench.engine.measurement import Measurement
from policybench.engine.process import SETUP_LIMIT_S, Worker, WorkerLost
from policybench.engine.schedule import cell_order
from policybench.errors import NoGpuError
from policybench.gpu.interface import Backend, CellFailure
from policybench.plan.cells import Cell


def measure_job(
    backend: Backend,
    job: Job,
    earlier: Iterable[Measurement],
    stop: Event,
    on_sm_groups: Callable[[list[list[int]]], None] = lambda groups: None,
) -> Generator[Measurement, None, None]:
    """Yield, as they come, the measurements that `earlier` lacks."""
    done, ended = set(), set()
    for measurement in earlier:
        done.add((measurement.cell, measurement.replicate))
        if measurement.ends_cell:
            ended.add(measurement.cell)
    for cell in (cell for cell in job.cells if cell.index not in ended):
        try:
            job.binaries(cell)
        except CellFailure as failure:
            ended.add(cell.index)
            untried = next(r for r in itertools.count() if (cell.index, r) not in done)
            yield Measurement(cell.index, untried, "failed", failure.cause, str(failure))

    with closing(_workers(backend, stop)) as workers:
        for replicate in range(job.spec.replicates):
            queue = deque(
                cell
                for cell in cell_order(job.cells, (job.spec.seed, replicate))
                if cell.index not in ended and (cell.index, replicate) not in done
            )
            while queue:
                worker = next(workers)
                on_sm_groups(_start(worker, job, replicate, queue))
                for measurement in _drain(queue, worker, job, replicate):
                    if measurement.ends_cell:
                        ended.add(measurement.cell)
                    yield measurement


def _workers(backend: Backend, stop: Event) -> Generator[Worker, None, None]:
    """Fresh workers, one at a time. The next does its imports while the last still measures."""
    started = deque([Worker(backend, stop)])
    try:
        while True:
            started.append(Worker(backend, stop))
            yield started[0]
            started.popleft().close()
    finally:
        for worker in started:
            worker.close()


def _start(worker: Worker, job: Job, replicate: int, queue: deque[Cell]) -> list[list[int]]:
    try:
        worker.assign(partial(measure_cells, job, replicate, [cell.index for cell in queue]))
        return worker.receive(SETUP_LIMIT_S)
    except WorkerLost as lost:
        raise NoGpuError(
            f"A worker could not start on {job.gpu.name}: {lost}\n"
            "Check the machine with `python -m policybench doctor`."
        ) from None


def _drain(queue: deque[Cell], worker: Worker, job: Job, replicate: int) -> Iterator[Measurement]:
    """Take measurements for the front of the queue, until it is empty or one fails."""
    while queue:
        cell = queue.popleft()
        try:
            measurement = worker.receive(max(SETUP_LIMIT_S, job.spec.timeout))
            if not isinstance(measurement, Measurement):  # the cell is launching
                measurement = worker.receive(job.spec.timeout)
        except WorkerLost as lost:
            measurement = Measurement(
                cell.index, replicate, "failed", lost.cause, str(lost), lost.log
            )
        yield measurement
        if measurement.status == "failed":
            return
