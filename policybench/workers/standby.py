"""Get a worker: a new one, or one started early so that its imports overlap other work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from threading import Event
from typing import Any, TypeVar

from policybench.errors import PolicybenchError
from policybench.workers.process import SETUP_LIMIT_S, Tool, Worker, WorkerLost

_WAITING: ContextVar[tuple[tuple[Tool, list[Worker]], ...]] = ContextVar("waiting", default=())


@contextmanager
def on_standby(tool: Tool, *modules: str) -> Iterator[None]:
    """Inside the block, the first `take_worker` for an equal tool gets a worker that starts now."""
    waiting = []
    if sys.platform == "linux":
        with suppress(OSError):  # `take_worker` will hit the same error, and report it
            waiting.append(Worker(tool, Event(), modules))
    token = _WAITING.set((*_WAITING.get(), (tool, waiting)))
    try:
        yield
    finally:
        _WAITING.reset(token)
        for worker in waiting:
            worker.close()


def take_worker(tool: Tool, stop: Event, *modules: str) -> Worker:
    """A worker that has had no task. The caller closes it."""
    for waiting in (waiting for its_tool, waiting in _WAITING.get() if its_tool == tool):
        with suppress(IndexError):  # it has been taken
            worker = waiting.pop()
            worker.stop = stop
            return worker
    return Worker(tool, stop, modules)


T = TypeVar("T")
U = TypeVar("U", bound=Tool)


def call_in_worker(tool: U, function: Callable[[U], T]) -> T:
    """Call `function` with the tool in a worker, and return its result."""
    with closing(take_worker(tool, Event())) as worker:
        try:
            worker.assign(partial(_call_and_reply, function))
            answer = worker.receive(SETUP_LIMIT_S)
        except WorkerLost as lost:
            raise PolicybenchError(f"A worker gave no answer: {lost}") from None
    if isinstance(answer, PolicybenchError):
        raise answer
    return answer


def _call_and_reply(function: Callable[[U], Any], tool: U, send: Callable[[Any], None]) -> None:
    try:
        send(function(tool))
    except PolicybenchError as error:
        send(error)
