"""Push a kernel's data out of the L2 cache."""

import cupy
from cuda.bindings import driver
from cuda.core import Stream

from policybench.gpu.calls import checked


class L2Flush:
    """Overwrites a buffer as large as the cache."""

    def __init__(self, stream: Stream, l2_bytes: int) -> None:
        self._buffer = cupy.empty(l2_bytes, cupy.uint8)
        self._stream = stream.handle

    def __call__(self) -> None:
        checked(driver.cuMemsetD8Async(self._buffer.data.ptr, 0, self._buffer.size, self._stream))
