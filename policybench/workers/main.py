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

from policybench.objects import freeze_libraries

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


if __name__ == "__main__":
    die_with(int(sys.argv[2]))
    faulthandler.enable()
    # This prints the stack even while the interpreter is stuck in a driver call, and then exits.
    faulthandler.register(signal.SIGUSR1, chain=True)
    serve(Connection(int(sys.argv[1])))
