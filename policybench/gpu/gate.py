"""Keep host time out of the samples.

Python takes longer to issue a launch than a small kernel takes to run. So a kernel holds the
stream until a whole round is queued, and the GPU then runs the round without waiting for the host.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cupy
import numpy as np
from cuda.core import LaunchConfig, ObjectCode, Stream, launch

from policybench.gpu.compiler import compile_source
from policybench.kernels.source import Source

SLOTS = 2
"""How many rounds may be in flight."""
_LIMIT_NS = np.uint64(100_000_000)


class Gate:
    def __init__(self, stream: Stream, compute_capability: tuple[int, int]) -> None:
        binary = compile_source(
            Source(Path(__file__).with_suffix(".cu"), "gate"), compute_capability
        )
        self._kernel = ObjectCode.from_cubin(binary.cubin).get_kernel(binary.symbol)
        self._config = LaunchConfig(grid=1, block=1)
        self._stream = stream
        # In pinned memory, which both sides see: the newest open ticket, then the expired ones.
        self._pinned = cupy.cuda.alloc_pinned_memory(8 * (1 + SLOTS))
        self._mailbox = np.frombuffer(self._pinned, np.uint64, 1 + SLOTS)
        self._mailbox[:] = 0
        self._ticket = 0

    @contextmanager
    def closed(self) -> Iterator[int]:
        """Hold back what the block queues until it ends. Yields a ticket for `held`."""
        self._ticket += 1
        ticket, opened = self._ticket, self._pinned.ptr
        expired = opened + 8 * (1 + ticket % SLOTS)
        launch(
            self._stream, self._config, self._kernel, opened, expired, np.uint64(ticket), _LIMIT_NS
        )
        try:
            yield ticket
        finally:
            self._mailbox[0] = ticket

    def held(self, ticket: int) -> bool:
        """Whether the gate stayed closed until the host was done. Ask once the round has run."""
        return int(self._mailbox[1 + ticket % SLOTS]) != ticket
