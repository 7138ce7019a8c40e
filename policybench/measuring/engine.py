"""The engine's work in the parent: a fresh worker for each pass that a strategy asks for."""

import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial
from threading import Event
from typing import Any, ClassVar, Self

from policybench.errors import NoGpuError, PolicybenchError
from policybench.gpu.interface import Backend
from policybench.measuring.job import Job
from policybench.measuring.progress import Report
from policybench.measuring.request import Request
from policybench.measuring.visits import Busy, Pass, make_pass
from policybench.model.measurement import Measurement
from policybench.model.metadata import GpuInfo, Metadata
from policybench.store.writer import RunWriter
from policybench.workers.process import SETUP_LIMIT_S, Worker, WorkerLost, cores
from policybench.workers.standby import take_worker

_MOST_SPARE_WORKERS = 5


class Strategy(ABC):
    """Decides from the journal what to measure next on one GPU, and records the results."""

    job: Job
    worker_module: ClassVar[str]
    """What a worker imports ahead of its turn."""

    @classmethod
    @abstractmethod
    def for_gpus(cls, request: Any, gpus: Sequence[GpuInfo]) -> Sequence[Self]: ...

    @classmethod
    def for_stored_run(cls, request: Request, meta: Any, gpu: GpuInfo) -> "Strategy":
        return cls.for_gpus(request, [gpu])[0]

    @property
    @abstractmethod
    def expected_passes(self) -> int: ...

    @abstractmethod
    def describe(self) -> Metadata: ...

    @abstractmethod
    def passes(self, writer: RunWriter) -> Iterator[Pass]:
        """The passes to run. Each is asked for once the previous one's messages are recorded."""

    @abstractmethod
    def record(self, message: Any, writer: RunWriter, report: Report) -> None:
        """Record a message from a route, or the failed `Measurement` of a worker that was lost."""


def messages_from(workers: Iterator[Worker], passes: Iterable[Pass]) -> Iterator[Any]:
    """For each pass, the GPU's `Topology`, and then what its route sends."""
    for work in passes:
        worker = next(workers)
        try:
            worker.assign(partial(make_pass, work))
            topology = worker.receive(SETUP_LIMIT_S)
        except WorkerLost as lost:
            raise NoGpuError(
                f"A worker could not start on {work.job.gpu.name}: {lost}\n"
                "Check the machine with `python -m policybench doctor`."
            ) from None
        yield topology
        yield from _messages(worker, work)


def _messages(worker: Worker, work: Pass) -> Iterator[Any]:
    timeout_s, has_reported = work.job.spec.timeout, False
    busy: Busy | None = None
    while True:
        limit_s = timeout_s if busy and busy.is_launching else max(timeout_s, SETUP_LIMIT_S)
        try:
            messages = worker.receive(limit_s)
        except WorkerLost as lost:
            if busy:
                yield Measurement(
                    busy.cell, work.replicate, "failed", lost.cause, str(lost), lost.log
                )
            elif not has_reported:  # another worker would get no further
                raise PolicybenchError(
                    f"A worker was lost before its first launch: {lost}"
                ) from None
            return
        for message in messages:
            if message is None:
                return
            busy = message if isinstance(message, Busy) else None
            if not busy:
                has_reported = True
                yield message


def fresh_workers(
    backend: Backend, stop: Event, module: str, expected: int
) -> Generator[Worker, None, None]:
    """Yield one worker at a time. The next few do their imports while it measures."""
    started = deque([take_worker(backend, stop, module)])
    most_spare = max(1, min(_MOST_SPARE_WORKERS, cores() // 2 - 1))
    try:
        for left in itertools.count(expected - 1, -1):  # negative once failures have added passes
            while len(started) <= (min(left, most_spare) if left >= 0 else 1):
                started.append(Worker(backend, stop, [module]))
            yield started[0]
            started.popleft().close()
    finally:
        for worker in started:
            worker.close()
