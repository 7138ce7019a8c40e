"""Ask a worker one question, so that the caller's process never takes the GPU, or need not wait."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from threading import Event
from typing import Any, TypeVar

from policybench.engine.process import SETUP_LIMIT_S, Worker, WorkerLost
from policybench.errors import PolicybenchError
from policybench.gpu.interface import Backend, GpuInfo

T = TypeVar("T")


def in_a_worker(backend: Backend | None, question: Callable[[Any], T]) -> T:
    with closing(Worker(backend, Event())) as worker:
        try:
            worker.assign(partial(_answer, question))
            answer = worker.receive(SETUP_LIMIT_S)
        except WorkerLost as lost:
            raise PolicybenchError(f"A worker gave no answer: {lost}") from None
    if isinstance(answer, PolicybenchError):
        raise answer
    return answer


def sm_groups_of(gpu: GpuInfo, backend: Backend) -> list[list[int]]:
    return backend.open(gpu, (0,)).sm_groups()


def _answer(
    question: Callable[[Backend], Any], backend: Backend, send: Callable[[Any], None]
) -> None:
    try:
        send(question(backend))
    except PolicybenchError as error:
        send(error)
