"""Keep host time out of the samples.

Python takes longer to issue a launch than a small kernel takes to run. So a kernel holds the
stream until launches and their events are queued, and the GPU then runs them without the host.
For a cold L2 that kernel also does the flush, so the host queues while the cache is being flushed.
"""

from functools import partial
from pathlib import Path

import cupy
import numpy as np
from cuda.bindings import driver
from cuda.core import ObjectCode, Stream

from policybench.gpu.calls import checked
from policybench.gpu.compile import compile_source
from policybench.workloads.cuda_source import Source

_SOURCE = Source(Path(__file__).with_suffix(".cu"), "gate")
_LIMIT_NS = 100_000_000
_FLUSH_THREADS, _VECTORS_PER_THREAD = 256, 4  # as quick as the driver's memset


class Gate:
    """Each closing first overwrites `flush_bytes` of memory."""

    def __init__(
        self, stream: Stream, compute_capability: tuple[int, int], flush_bytes: int = 0
    ) -> None:
        binary = compile_source(_SOURCE, compute_capability)
        self._kernel = ObjectCode.from_cubin(binary.cubin).get_kernel(binary.symbol)
        # In pinned memory, which both sides see: the last ticket let through, and the last expired.
        self._pinned = cupy.cuda.alloc_pinned_memory(16)
        self._mailbox = np.frombuffer(self._pinned, np.uint64, 2)
        self._mailbox[:] = 0
        self._ticket = 0

        # The arguments are packed once. The launch then takes little enough to hide in a flush.
        self._scratch = cupy.empty(flush_bytes, cupy.uint8)
        vectors = flush_bytes // 16
        mailbox, scratch = self._pinned.ptr, self._scratch.data.ptr
        self._args = np.array([0, mailbox, mailbox + 8, _LIMIT_NS, scratch, vectors], np.uint64)
        self._addresses = self._args.ctypes.data + 8 * np.arange(self._args.size, dtype=np.uint64)
        grid = 1 + vectors // (_FLUSH_THREADS * _VECTORS_PER_THREAD), 1, 1
        block = _FLUSH_THREADS if vectors else 1, 1, 1
        function = checked(driver.cuKernelGetFunction(self._kernel.handle))
        launch = (function, *grid, *block, 0, stream.handle, self._addresses.ctypes.data, 0)
        self._launch = partial(driver.cuLaunchKernel, *launch)

    def close(self) -> int:
        """Hold back what is queued from now on, until `open` is given this ticket."""
        self._ticket += 1
        self._args[0] = self._ticket
        checked(self._launch())
        return self._ticket

    def open(self, ticket: int | None = None) -> None:
        """Release the work that is held by `ticket`, or with no ticket all of it."""
        self._mailbox[0] = ticket or self._ticket

    def held(self, ticket: int) -> bool:
        """Whether the gate held until it was opened for `ticket`. Ask once that work has run."""
        return int(self._mailbox[1]) < ticket

    def flush(self) -> None:
        """Overwrite the memory, and hold nothing back."""
        self._args[0] = 0
        checked(self._launch())
