"""Take a job through its replicates, replacing workers as they finish or fail."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from threading import Event

import numpy as np

from policybench.errors import NoGpuError
from policybench.gpu.interface import Backend, CellFailure
from policybench.measuring.cell import measure_cells
from policybench.measuring.job import Job
from policybench.measuring.request import TASK_MODULE
from policybench.measuring.rounds import cell_order
from policybench.measuring.stopping import Moments, is_unsettled, moments
from policybench.model.cells import Cell
from policybench.model.measurement import Measurement
from policybench.model.policies import Topology
from policybench.model.spec import Spec
from policybench.workers.process import SETUP_LIMIT_S, Worker, WorkerLost, cores
from policybench.workers.standby import take_worker

_MOST_AHEAD = 5


class Ledger:
    """What has been measured so far."""

    def __init__(self, earlier: Iterable[Measurement]) -> None:
        self.done: set[tuple[int, int]] = set()
        self.ended: set[int] = set()
        self.seen: dict[int, dict[int, Moments]] = defaultdict(dict)
        for measurement in earlier:
            self.enter(measurement)

    def enter(self, measurement: Measurement) -> Measurement:
        cell = measurement.cell
        self.done.add((cell, measurement.replicate))
        if measurement.ends_cell:
            self.ended.add(cell)
        else:
            own = moments(measurement.orders, measurement.judged_us)
            self.seen[cell][measurement.replicate] = own
        return measurement

    def so_far(self, cell: Cell) -> Moments | None:
        own = self.seen.get(cell.index)
        return np.sum(list(own.values()), axis=0) if own else None

    def needs_extras(self, cell: Cell, spec: Spec) -> bool:
        first = [own for r, own in self.seen.get(cell.index, {}).items() if r < spec.replicates]
        return bool(first) and is_unsettled(spec, first)

    def lacks(self, cell: Cell, replicate: int) -> bool:
        return cell.index not in self.ended and (cell.index, replicate) not in self.done


def measure_job(
    backend: Backend,
    job: Job,
    earlier: Iterable[Measurement],
    stop: Event,
    on_topology: Callable[[Topology], None] = lambda topology: None,
) -> Generator[Measurement, None, None]:
    """Yield, as they come, the measurements that `earlier` lacks."""
    ledger = Ledger(earlier)
    for cell in (cell for cell in job.cells if cell.index not in ledger.ended):
        try:
            job.binaries(cell)
        except CellFailure as error:
            untried = next(r for r in itertools.count() if ledger.lacks(cell, r))
            yield ledger.enter(Measurement(cell.index, untried, "failed", error.cause, str(error)))

    spec, wanted = job.spec, job.cells
    count = spec.replicates + spec.extra_replicates
    with closing(fresh_workers(backend, stop, TASK_MODULE, count)) as workers:
        for replicate in range(count):
            if replicate == spec.replicates:
                wanted = [cell for cell in wanted if ledger.needs_extras(cell, spec)]
            cells = cell_order(wanted, (spec.seed, replicate))
            queue = deque(cell for cell in cells if ledger.lacks(cell, replicate))
            while queue:
                worker = next(workers)
                seen = {cell.index: ledger.so_far(cell) for cell in queue}
                on_topology(start_task(worker, job, partial(measure_cells, job, replicate, seen)))
                yield from map(ledger.enter, _drain(queue, worker, job, replicate))


def fresh_workers(
    backend: Backend, stop: Event, module: str, expected: int
) -> Generator[Worker, None, None]:
    """One at a time. The next few do their imports while the last still measures."""
    started = deque([take_worker(backend, stop, module)])
    most_ahead = max(1, min(_MOST_AHEAD, cores() // 2 - 1))
    try:
        for left in itertools.count(expected - 1, -1):  # below zero, failures have used them up
            while len(started) <= (min(left, most_ahead) if left >= 0 else 1):
                started.append(Worker(backend, stop, [module]))
            yield started[0]
            started.popleft().close()
    finally:
        for worker in started:
            worker.close()


def start_task(worker: Worker, job: Job, task: Callable[..., None]) -> Topology:
    try:
        worker.assign(task)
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
