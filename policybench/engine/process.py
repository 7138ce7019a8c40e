"""The parent's handle on a worker process."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing import Pipe
from threading import Event
from typing import Any

from policybench.gpu.interface import Backend

_POLL_S = 0.05
_LOG_TAIL_BYTES = 16_384


class Stopped(Exception):
    """The sweep was asked to stop."""


class WorkerLost(Exception):
    """The worker died, or was ended for being late. `log` is its stack and last output."""

    def __init__(self, cause: str, reason: str, log: str) -> None:
        super().__init__(reason)
        self.cause, self.log = cause, log


class Worker:
    """A fresh interpreter. Unlike multiprocessing's, it does not run the user's script again.

    It dies with the thread that started it.
    """

    def __init__(self, backend: Backend, stop: Event) -> None:
        self._stop = stop
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        self._pipe, theirs = Pipe()
        module, arguments = "policybench.engine.worker", (theirs.fileno(), os.getpid())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,  # Ctrl-C is for the parent alone
            )
        self.send(backend)

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # the next `receive` reports the death
            self._pipe.send(message)

    def receive(self, limit_s: float) -> Any:
        deadline = time.monotonic() + limit_s
        while True:
            if self._stop.is_set():
                self._kill()  # what it had already sent is still read
            if self._pipe.poll(_POLL_S):
                try:
                    return self._pipe.recv()
                except (EOFError, OSError):
                    raise self._death() from None
            if self._process.poll() is not None and not self._pipe.poll():
                raise self._death()  # a child of its own holds the pipe open
            if time.monotonic() > deadline:
                self._process.send_signal(signal.SIGUSR1)
                self._kill(grace_s=2)
                raise WorkerLost("timeout", f"ran past the limit of {limit_s:g} s", self._output())

    def close(self) -> None:
        """Return once the process, and so its hold on the GPU, is gone."""
        self._kill()
        self._pipe.close()
        self._log.close()

    def _kill(self, grace_s: float = 0) -> None:
        try:
            self._process.wait(grace_s)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _death(self) -> Exception:
        if self._stop.is_set():
            return Stopped()
        self._kill(grace_s=2)
        status, log = self._process.returncode, self._output()
        if status < 0:
            return WorkerLost("crash", f"the worker died: {signal.strsignal(-status)}", log)
        last_line = log.strip().rpartition("\n")[2]
        return WorkerLost("crash", f"the worker exited with status {status}: {last_line}", log)

    def _output(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")
