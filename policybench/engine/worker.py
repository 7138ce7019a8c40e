"""A worker process: `python -m policybench.engine.worker SOCKET_FD PARENT_PID`.

It receives the backend and answers READY. It then receives a job, a replicate and cells, and
answers READY once it has the GPU. For each cell it sends LAUNCHING, if it gets that far, and a
measurement. It ends after its first failed cell, whose kernel may have damaged the context.
"""

import ctypes
import faulthandler
import os
import signal
import sys
from multiprocessing.connection import Connection

from policybench.engine.measure import measure_cell

READY = "ready"
LAUNCHING = "launching"
_PR_SET_PDEATHSIG = 1


def serve(parent: Connection) -> None:
    backend = parent.recv()
    backend.preload()
    parent.send(READY)
    job, replicate, cells = parent.recv()
    device = backend.open(job.gpu, (job.spec.seed, replicate))
    parent.send(READY)
    for cell in cells:
        measurement = measure_cell(device, job, cell, replicate, lambda: parent.send(LAUNCHING))
        parent.send(measurement)
        if measurement.status == "failed":
            return


def _die_with(parent_pid: int) -> None:
    """Have the kernel end this process when its parent goes, even by SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:  # it went before the request was made
        os._exit(1)


if __name__ == "__main__":
    _die_with(int(sys.argv[2]))
    faulthandler.enable()
    # This prints the stack even while the interpreter is stuck in a driver call, and then exits.
    faulthandler.register(signal.SIGUSR1, chain=True)
    serve(Connection(int(sys.argv[1])))
