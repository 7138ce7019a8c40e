"""Ask a worker one question, so that the caller's process need not take the GPU, or do it all."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from threading import Event
from typing import Any, TypeVar

from policybench.engine.process import SETUP_LIMIT_S, Tool, WorkerLost
from policybench.engine.standby import hire
from policybench.errors import PolicybenchError
from policybench.gpu.interface import Backend, GpuInfo

T = TypeVar("T")
U = TypeVar("U", bound=Tool)


def in_a_worker(tool: U, question: Callable[[U], T], stop: Event | None = None) -> T:
    with closing(hire(tool, stop or Event())) as worker:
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


def _answer(question: Callable[[U], Any], tool: U, send: Callable[[Any], None]) -> None:
    try:
        send(question(tool))
    except PolicybenchError as error:
        send(error)
