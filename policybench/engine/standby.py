"""Start a worker ahead of need, so that its imports overlap other work."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from threading import Event

from policybench.engine.process import Tool, Worker

_WAITING: ContextVar[tuple[tuple[Tool, list[Worker]], ...]] = ContextVar("waiting", default=())


@contextmanager
def on_standby(tool: Tool) -> Iterator[None]:
    """Inside the block, the first `hire` for an equal tool gets a worker that starts now."""
    waiting = []
    if sys.platform == "linux":
        with suppress(OSError):  # `hire` will meet it again, where it is reported
            waiting.append(Worker(tool, Event()))
    token = _WAITING.set((*_WAITING.get(), (tool, waiting)))
    try:
        yield
    finally:
        _WAITING.reset(token)
        for worker in waiting:
            worker.close()


def hire(tool: Tool, stop: Event) -> Worker:
    """A worker that has had no task. The caller closes it."""
    for waiting in (waiting for its_tool, waiting in _WAITING.get() if its_tool == tool):
        with suppress(IndexError):  # it has been hired
            worker = waiting.pop()
            worker.stop = stop
            return worker
    return Worker(tool, stop)
