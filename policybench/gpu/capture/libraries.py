"""What is particular to PyTorch and CuPy: their streams, their arrays and their random numbers.

Triton and cuBLAS follow PyTorch. PyTorch is only used if the caller has already started it.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np
from cuda.core import Stream

from policybench.gpu.capture.memory import Region
from policybench.workloads.arrays import ENCODINGS

_LIBRARY_MODULE = re.compile(r"(torch\._|torchgen|sympy|numpy|pandas|scipy|matplotlib|cuda\.)")


def started_torch() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


@contextmanager
def directed_to(stream: Stream, device_index: int) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(cupy.cuda.Stream.from_external(stream))
        torch = started_torch()
        if torch:
            external = torch.cuda.ExternalStream(int(stream.handle), device_index)
            stack.enter_context(torch.cuda.stream(external))
        yield


def stream_handle(stream: Any, device_index: int) -> int:
    """A stream's handle. None stands for the current stream of PyTorch, or else of CuPy."""
    if stream is None:
        torch = started_torch()
        ours = cupy.cuda.get_current_stream(device_index).ptr
        return (torch and torch.cuda.current_stream(device_index).cuda_stream) or ours
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    return int(getattr(stream, "cuda_stream", stream))


class LiveArrays:
    """The arrays among all of Python's objects, as the garbage collector lists them."""

    def __init__(self, device_index: int, objects: list[Any]) -> None:
        self.regions: dict[Region, Region] = {}
        self.gradients: set[Region] = set()
        self.host_scalars: list[Any] = []
        """Scalar tensors on the host, such as an optimizer's count of steps."""
        self._index = device_index
        torch = sys.modules.get("torch")
        self._objects = objects
        self._by_id = dict[int, Region | None]()
        self._types = np.fromiter(map(id, map(type, objects)), np.int64, len(objects))
        for tensor in self._of_types(_with_subclasses(torch.Tensor)) if torch else ():
            # Sparse, fake and wrapper tensors refuse to show their memory, each in its own way.
            with suppress(Exception):
                self._by_id[id(tensor)] = self._add_tensor(tensor)
        tensors = list(self.regions)
        for array in self._of_types(_with_subclasses(cupy.ndarray)):
            memory = array.data.mem
            is_borrowed = "DLPack" in type(memory).__name__ and any(
                each.address <= memory.ptr < each.address + each.size for each in tensors
            )
            if memory.device_id == device_index and not is_borrowed:
                is_float = array.dtype.kind in "fc" or array.dtype.name in ENCODINGS
                region = Region(memory.ptr, memory.size, memory, is_float)
                self._by_id[id(array)] = self._add(region)

    def holders(self) -> Iterator[tuple[dict[str, Any], set[Region]]]:
        """The attributes of each object that has arrays among them, with those arrays."""
        for each in self._of_types(filter(_may_hold_state, self._of_types(_with_subclasses(type)))):
            try:
                attributes = object.__getattribute__(each, "__dict__")
                values = (*attributes.values(), *attributes.get("_buffers", {}).values())
            except (AttributeError, TypeError):
                continue
            ids = self._by_id.keys() & map(id, values)
            if ids:
                yield attributes, set(filter(None, map(self._by_id.get, ids)))

    def _of_types(self, kinds: Iterable[type]) -> list[Any]:
        """The objects of exactly those types. `isinstance` is slow, and triggers lazy proxies."""
        wanted = np.sort(np.fromiter(map(id, kinds), np.int64))
        nearest = np.append(wanted, 0)[np.searchsorted(wanted, self._types)]
        found = np.flatnonzero(nearest == self._types)
        return [self._objects[at] for at in found.tolist()]

    def _add_tensor(self, tensor: Any) -> Region | None:
        storage = tensor.untyped_storage()
        if storage.device.type == "cpu" and not tensor.dim():
            self.host_scalars.append(tensor.detach())
        if (storage.device.type, storage.device.index) != ("cuda", self._index):
            return None
        # A gradient has no Python object until it is asked for.
        if tensor.is_leaf and tensor.grad is not None:
            with suppress(Exception):
                self.gradients.update(filter(None, [self._add_tensor(tensor.grad)]))
        is_float = tensor.is_floating_point() or tensor.is_complex()
        return self._add(Region(storage.data_ptr(), storage.nbytes(), storage, is_float))

    def _add(self, region: Region) -> Region:
        if region.size and (region not in self.regions or not region.is_float):
            self.regions[region] = region  # memory is of floats only if every view of it is
        return region


def has_moved(region: Region) -> bool:
    """Whether a tensor's storage was resized or freed, which can happen even while it is held."""
    if not hasattr(region.owner, "data_ptr"):
        return False
    try:
        return (region.owner.data_ptr(), region.owner.nbytes()) != (region.address, region.size)
    except RuntimeError:
        return True


def torch_blocks(device_index: int) -> Iterator[tuple[Region, bool]]:
    """Each block of PyTorch's allocator, and whether it can hold lasting state.

    Free blocks cannot, and nor can a graph's temporaries.
    """
    torch = started_torch()
    if not torch or torch.cuda.get_allocator_backend() != "native":
        return
    for segment in torch.cuda.memory_snapshot():
        if segment["device"] == device_index:
            address = segment["address"]
            is_shared = not any(segment["segment_pool_id"])
            for block in segment["blocks"]:
                in_use = block["state"] == "active_allocated"
                yield Region(address, block["size"]), is_shared and in_use
                address += block["size"]


def free_cached_memory(device_index: int) -> int:
    """Empty PyTorch's cache. Returns how many bytes its peak use lies above its present use."""
    torch = started_torch()
    if not torch:
        return 0
    torch.cuda.empty_cache()
    return torch.cuda.max_memory_allocated(device_index) - torch.cuda.memory_allocated(device_index)


def random_state(device_index: int) -> Callable[[], bool]:
    """A function that restores PyTorch's generators, and says whether the GPU's had advanced."""
    torch = started_torch()
    if not torch:
        return lambda: False
    on_host = torch.get_rng_state()
    on_gpu = torch.cuda.get_rng_state(device_index)

    def put_back() -> bool:
        moved = not torch.equal(on_gpu, torch.cuda.get_rng_state(device_index))
        torch.set_rng_state(on_host)
        torch.cuda.set_rng_state(on_gpu, device_index)
        return moved

    return put_back


def _may_hold_state(kind: type) -> bool:
    """False for the classes of Python and of large libraries, which hold no user state."""
    module = str(vars(kind).get("__module__", "builtins"))
    is_library_class = module.partition(".")[0] in sys.stdlib_module_names or _LIBRARY_MODULE.match(
        module
    )
    return kind is SimpleNamespace or not (is_library_class or issubclass(kind, type))


def _with_subclasses(base: type) -> list[type]:
    kinds = [base]
    for each in kinds:  # grows as subclasses are found
        kinds += type.__subclasses__(each)
    return kinds
