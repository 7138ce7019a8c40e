"""Keep host time out of the samples.

Python takes longer to issue a launch than a small kernel takes to run. So a kernel holds the
stream until launches and their events are queued, and the GPU then runs them without the host.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cupy
import numpy as np
from cuda.core import LaunchConfig, ObjectCode, Stream, launch

from policybench.gpu.compiler import compile_source
from policybench.kernels.source import Source

_LIMIT_NS = np.uint64(100_000_000)


class Gate:
    def __init__(self, stream: Stream, compute_capability: tuple[int, int]) -> None:
        binary = compile_source(
            Source(Path(__file__).with_suffix(".cu"), "gate"), compute_capability
        )
        self._kernel = ObjectCode.from_cubin(binary.cubin).get_kernel(binary.symbol)
        self._config = LaunchConfig(grid=1, block=1)
        self._stream = stream
        # In pinned memory, which both sides see: the last ticket let through, and the last expired.
        self._pinned = cupy.cuda.alloc_pinned_memory(16)
        self._mailbox = np.frombuffer(self._pinned, np.uint64, 2)
        self._mailbox[:] = 0
        self._ticket = 0

    @contextmanager
    def closed(self) -> Iterator[None]:
        """Hold back what the block queues until it ends."""
        self._ticket += 1
        opened, ticket = self._pinned.ptr, np.uint64(self._ticket)
        launch(self._stream, self._config, self._kernel, opened, opened + 8, ticket, _LIMIT_NS)
        try:
            yield
        finally:
            self._mailbox[0] = ticket

    def held(self) -> bool:
        """Whether the gate stayed closed until the host was done. Ask once the round has run."""
        return int(self._mailbox[1]) != self._ticket
