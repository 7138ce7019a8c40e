"""Notice other processes on the GPUs while a program is watched."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from policybench.gpu.interface import Backend
from policybench.model.metadata import GpuInfo

_EVERY_S = 2


@contextmanager
def monitor_other_processes(
    backend: Backend, gpus: Sequence[GpuInfo], logs: Path, shared: set[str]
) -> Iterator[None]:
    """Adds to `shared` the UUID of each GPU with more processes than have begun a log.

    They are counted, since in a container NVML's process ids are not ours.
    """
    own_gpu = backend.current_gpu()
    has_ended = threading.Event()

    def look() -> None:
        counts = [backend.processes(gpu) - (gpu.index == own_gpu) for gpu in gpus]
        ours = len([*logs.glob("*.log")])
        shared.update(gpu.uuid for gpu, count in zip(gpus, counts, strict=True) if count > ours)

    def keep_looking() -> None:
        while not has_ended.wait(_EVERY_S):
            look()

    look()
    (thread := threading.Thread(target=keep_looking, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
