"""Take a job through its replicates, replacing workers as they finish or fail."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from threading import Event

from policybench.engine.job import Job
from policybench.engine.measurement import Measurement
from policybench.engine.process import Worker, WorkerLost
from policybench.engine.schedule import cell_order
from policybench.errors import NoGpuError
from policybench.gpu.interface import Backend
from policybench.plan.cells import Cell

SETUP_LIMIT_S = 300
"""For a worker's start and for a cell's input and reference, unless the timeout is longer."""


def measure_job(
    backend: Backend, job: Job, cells: Sequence[Cell], earlier: Iterable[Measurement], stop: Event
) -> Generator[Measurement, None, None]:
    """Yield, as they come, the measurements that `earlier` lacks."""
    done, ended = set(), set()
    for measurement in earlier:
        done.add((measurement.cell, measurement.replicate))
        if measurement.ends_cell:
            ended.add(measurement.cell)
    for cell in cells:
        if cell.kernel in job.compiled.errors and cell.index not in ended:
            ended.add(cell.index)
            error = job.compiled.errors[cell.kernel]
            untried = next(r for r in range(job.spec.replicates + 1) if (cell.index, r) not in done)
            yield Measurement(cell.index, untried, "failed", "compile", error)

    with closing(_workers(backend, stop)) as workers:
        for replicate in range(job.spec.replicates):
            queue = deque(
                cell
                for cell in cell_order(cells, (job.spec.seed, replicate))
                if cell.index not in ended and (cell.index, replicate) not in done
            )
            while queue:
                for measurement in _drain(queue, next(workers), job, replicate):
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


def _drain(queue: deque[Cell], worker: Worker, job: Job, replicate: int) -> Iterator[Measurement]:
    """Measure cells from the front of the queue, until it is empty or one fails."""
    setup_limit_s = max(SETUP_LIMIT_S, job.spec.timeout)
    try:
        worker.receive(setup_limit_s)
        worker.send((job, replicate, list(queue)))
        worker.receive(setup_limit_s)
    except WorkerLost as lost:
        raise NoGpuError(
            f"A worker could not start on {job.gpu.name}: {lost}\n"
            "Check the machine with `python -m policybench doctor`."
        ) from None

    while queue:
        cell = queue.popleft()
        try:
            measurement = worker.receive(setup_limit_s)
            if not isinstance(measurement, Measurement):  # the cell is launching
                measurement = worker.receive(job.spec.timeout)
        except WorkerLost as lost:
            measurement = Measurement(
                cell.index, replicate, "failed", lost.cause, str(lost), lost.log
            )
        yield measurement
        if measurement.status == "failed":
            return
