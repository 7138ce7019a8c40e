"""The parent's handle on a worker process."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from threading import Event
from typing import Any, Protocol

SETUP_LIMIT_S = 300
"""The time limit for a worker's start, and for a task's own set-up."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)
_POLL_S = 0.05
_LOG_TAIL_BYTES = 16_384


class Stopped(Exception):
    """The work was asked to stop."""


class WorkerLost(Exception):
    """The worker died, or was ended for being late. `log` is its stack and last output."""

    def __init__(self, cause: str, reason: str, log: str) -> None:
        super().__init__(reason)
        self.cause, self.log = cause, log


class Tool(Protocol):
    """What a worker's task is given to work with."""

    def preload(self) -> None: ...


class Worker:
    """A fresh interpreter. Unlike multiprocessing's, it does not run the user's script again.

    It dies with the thread that started it.
    """

    def __init__(self, tool: Tool, stop: Event, modules: Sequence[str] = ()) -> None:
        """The worker imports `modules`, which its task is likely to need, while it waits."""
        self.stop, self._is_killed = stop, False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        self._pipe, child_end = Pipe()
        module = "policybench.workers.main"
        arguments = (child_end.fileno(), os.getpid())
        with child_end, _stop_signals_blocked():
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=[child_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # so that its own children can be ended with it
            )
        self._send((tool, modules))

    def assign(self, task: Callable[[Any, Callable[[Any], None]], None]) -> None:
        self.receive(SETUP_LIMIT_S)  # until the worker reads, a large task would block the sender
        self._send(task)

    def _send(self, message: object) -> None:
        with suppress(ConnectionError):  # the next `receive` reports the death
            self._pipe.send(message)

    def receive(self, limit_s: float) -> Any:
        deadline = time.monotonic() + limit_s
        while True:
            if self.stop.is_set():
                self._kill()  # what it had already sent is still read
            if self._pipe.poll(_POLL_S):
                try:
                    return self._pipe.recv()
                except (EOFError, OSError):
                    raise self._exit_error() from None
            if self._process.poll() is not None and not self._pipe.poll():
                raise self._exit_error()  # a child of its own holds the pipe open
            if time.monotonic() > deadline:
                self._process.send_signal(signal.SIGUSR1)
                self._kill(grace_s=2)
                raise WorkerLost("timeout", f"ran past the limit of {limit_s:g} s", self._output())

    def close(self) -> None:
        """Kill the worker, and return once it has exited and so released the GPU."""
        self._kill()
        self._pipe.close()
        self._log.close()

    def _kill(self, grace_s: float = 0) -> None:
        """Kill the worker's process group, even if the worker itself has already died."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_s)
        if not self._is_killed:  # later, the pid may belong to another process
            self._is_killed = True
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _exit_error(self) -> Exception:
        self._kill(grace_s=2)
        # A SIGKILL may be for the whole job, and reach this process next. The task is not to blame.
        if self.stop.wait(0.5 if self._process.returncode == -signal.SIGKILL else 0):
            return Stopped()
        status = self._process.returncode
        log = self._output()
        if status < 0:
            return WorkerLost("crash", f"the worker died: {signal.strsignal(-status)}", log)
        last_line = log.strip().rpartition("\n")[2]
        return WorkerLost("crash", f"the worker exited with status {status}: {last_line}", log)

    def _output(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Block the stop signals, so that a process started inside inherits the mask.

    Slurm and systemd send them to every process of a job. Only the parent may react, or the
    worker's death would be blamed on its task.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
