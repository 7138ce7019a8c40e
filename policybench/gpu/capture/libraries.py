"""Point CuPy and PyTorch at the stream being captured. Triton and cuBLAS follow PyTorch.

PyTorch is only used if the caller has already started it.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import cupy
from cuda.core import Stream


class Redirection:
    """It has memory pools of its own: a graph goes on using the temporaries that it captured."""

    def __init__(self, stream: Stream, device_index: int) -> None:
        self._stream, self._index = stream, device_index
        self._cupy_pool = cupy.cuda.MemoryPool()
        self._torch_pool = None

    @contextmanager
    def active(self, own_memory: bool = False) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(cupy.cuda.Stream.from_external(self._stream))
            if torch := _torch():
                external = torch.cuda.ExternalStream(int(self._stream.handle), self._index)
                stack.enter_context(torch.cuda.stream(external))
            if own_memory:
                # Collecting an earlier graph or pool now would break the capture.
                if gc.isenabled():
                    stack.callback(gc.enable)
                    gc.disable()
                stack.enter_context(cupy.cuda.using_allocator(self._cupy_pool.malloc))
            if own_memory and torch:
                self._torch_pool = torch.cuda.MemPool()
                stack.enter_context(torch.cuda.use_mem_pool(self._torch_pool, self._index))
            yield


def stream_handle(stream: Any, device_index: int) -> int:
    """For None, the current stream of PyTorch or else of CuPy."""
    if stream is None:
        torch = _torch()
        ours = cupy.cuda.get_current_stream(device_index).ptr
        return (torch and torch.cuda.current_stream(device_index).cuda_stream) or ours
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    return int(getattr(stream, "cuda_stream", stream))


def _torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None
