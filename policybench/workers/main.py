"""A worker process: `python -m policybench.workers.main SOCKET_FD PARENT_PID`.

It receives a tool, preloads it and says so. It then receives one task, and
calls it with the tool and a function that sends to the parent.
"""

import ctypes
import faulthandler
import importlib
import os
import signal
import sys
from multiprocessing.connection import Connection
from typing import Any

from policybench.objects import freeze_libraries
from policybench.workers.process import STOP_SIGNALS

_PR_SET_PDEATHSIG = 1


def serve(parent: Connection) -> None:
    tool, modules = parent.recv()
    tool.preload()
    for module in modules:
        importlib.import_module(module)
    freeze_libraries()  # or each full collection walks the libraries, for a tenth of a second
    parent.send("ready")
    parent.recv()(tool, parent.send)


def die_with(parent_pid: int) -> None:
    """Have the operating system kill this process when its parent dies, even by SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:  # the parent died before the call to prctl
        os._exit(1)


def disregard_stop_signals() -> None:
    """In this process only. A user's code must still be able to end the children that it starts."""

    def handle_with(handler: Any) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, handler)
            signal.siginterrupt(number, False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    handle_with(lambda *_: None)  # unlike SIG_IGN, a handler does not outlast an exec
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS),
        after_in_child=lambda: handle_with(signal.SIG_DFL),
    )


if __name__ == "__main__":
    disregard_stop_signals()
    die_with(int(sys.argv[2]))
    faulthandler.enable()
    # This prints the stack even while the interpreter is stuck in a driver call, and then exits.
    faulthandler.register(signal.SIGUSR1, chain=True)
    serve(Connection(int(sys.argv[1])))
