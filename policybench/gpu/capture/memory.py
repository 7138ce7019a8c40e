"""Ranges of GPU memory: fingerprint them, copy them aside, and put them back."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver
from cuda.core import ObjectCode

from policybench.gpu.bench import Bench
from policybench.gpu.calls import checked
from policybench.gpu.compile import compile_source
from policybench.gpu.timing.timer import Enqueue
from policybench.workloads.cuda_source import Source

SOURCE = Source(Path(__file__).with_suffix(".cu"), "copy_chunks")
_CHUNK_BYTES, _THREADS, _ALIGNMENT = 2**17, 256, 16
_POINTER_ATTRIBUTES = [
    getattr(driver.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    for name in (
        "MEMORY_TYPE",
        "DEVICE_ORDINAL",
        "BUFFER_ID",
        "RANGE_START_ADDR",
        "RANGE_SIZE",
        "MAPPING_BASE_ADDR",
        "MAPPING_SIZE",
    )
]


@dataclass(frozen=True)
class Region:
    address: int
    size: int
    owner: Any = field(default=None, compare=False)
    """Kept alive, so that no other array gets the memory. None if no array was found."""
    is_float: bool = field(default=False, compare=False)


class Buffer:
    """Memory allocated by the driver directly, as a pool's memory could lie inside a region."""

    def __init__(self, size: int) -> None:
        self.address = int(checked(driver.cuMemAlloc(max(size, 1))))
        weakref.finalize(self, driver.cuMemFree, self.address).atexit = False


@dataclass(frozen=True)
class Copy:
    """A copy of a region's content, or only its digest if there was no memory for a copy."""

    region: Region
    digest: int
    buffer: Buffer | None = None
    address: int = 0


class Memory:
    def __init__(self, bench: Bench) -> None:
        self._stream = bench.stream
        self._code = ObjectCode.from_cubin(
            compile_source(SOURCE, bench.gpu.compute_capability).cubin
        )

    def digests(self, regions: Sequence[Region]) -> list[int]:
        sums = np.zeros(len(regions), np.uint64)
        if regions:
            on_gpu = _uploaded(sums)
            copies = [Copy(region, 0) for region in regions]
            self._run_and_wait(
                self._launcher("digest_chunks", copies, on_gpu.address, self._stream)
            )
            checked(driver.cuMemcpyDtoH(sums.ctypes.data, on_gpu.address, sums.nbytes))
        return sums.tolist()

    def copies(self, regions: Sequence[Region], budget_bytes: int) -> list[Copy]:
        """Copy the regions in the order given, skipping those that would exceed `budget_bytes`."""
        offsets = {}
        total = 0
        for region in regions:
            if total + region.size <= budget_bytes:
                offsets[region] = total
                total = total + region.size + -region.size % _ALIGNMENT
        buffer = Buffer(total)
        copies = [
            Copy(region, digest, buffer, buffer.address + offsets[region])
            if region in offsets
            else Copy(region, digest)
            for region, digest in zip(regions, self.digests(regions), strict=True)
        ]
        kept = [copy for copy in copies if copy.buffer]
        if kept:
            self._run_and_wait(self._launcher("copy_chunks", kept, 0, self._stream))
        return copies

    def put_back(self, copies: Sequence[Copy]) -> None:
        if copies:
            self._run_and_wait(self.putting_back(copies, self._stream))

    def putting_back(self, copies: Sequence[Copy], stream: Any) -> Enqueue:
        return self._launcher("copy_chunks", copies, 1, stream)

    def _launcher(self, name: str, copies: Iterable[Copy], argument: int, stream: Any) -> Enqueue:
        rows = np.array([(c.region.address, c.address, c.region.size) for c in copies], np.int64)
        counts = -(-rows[:, 2] // _CHUNK_BYTES)
        owner = np.repeat(np.arange(len(rows)), counts)
        offset = (np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]) * _CHUNK_BYTES
        data, copy, size = rows[owner].T
        chunks = [data + offset, copy + offset, np.minimum(size - offset, _CHUNK_BYTES), owner]
        table = _uploaded(np.column_stack(chunks))
        function = checked(driver.cuKernelGetFunction(self._code.get_kernel(name).handle))
        return partial(_launch, function, len(owner), stream, table, argument)

    def _run_and_wait(self, enqueue: Callable[[], None]) -> None:
        enqueue()
        self._stream.sync()


class Allocation(NamedTuple):
    region: Region
    serial: int
    """The driver's buffer id, which it never reuses."""


def allocations(region: Region, device_index: int) -> list[Allocation]:
    """The allocations that the region lies in, or none if part of it is not mapped.

    Pinned memory counts only where no array is known, as the arrays are all on the GPU.
    """
    found = []
    address = region.address
    while address < region.address + region.size:
        each = _allocation_at(address, device_index, or_pinned=region.owner is None)
        if not each:
            return []
        found.append(each)
        address = each.region.address + each.region.size
    return found


def _allocation_at(address: int, device_index: int, or_pinned: bool) -> Allocation | None:
    """The allocation that holds the address. For a reserved range, only the mapped part."""
    status, found = driver.cuPointerGetAttributes(
        len(_POINTER_ATTRIBUTES), _POINTER_ATTRIBUTES, address
    )
    if status:
        return None
    kind, device, serial, start, size, mapped_start, mapped_size = map(int, found)
    if kind == driver.CUmemorytype.CU_MEMORYTYPE_HOST and or_pinned:
        status, on_gpu = driver.cuMemHostGetDevicePointer(address, 0)
        is_usable = not status and int(on_gpu) == address
        end = start + size
    else:
        is_usable = kind == driver.CUmemorytype.CU_MEMORYTYPE_DEVICE and device == device_index
        start, end = max(start, mapped_start), min(start + size, mapped_start + mapped_size)
    is_inside = is_usable and start <= address < end
    return Allocation(Region(start, end - start), serial) if is_inside else None


def _launch(function: Any, blocks: int, stream: Any, table: Buffer, argument: int) -> None:
    args = np.array([table.address, argument], np.uint64)
    addresses = args.ctypes.data + np.array([0, 8], np.uint64)
    shape = (blocks, 1, 1, _THREADS, 1, 1)
    checked(driver.cuLaunchKernel(function, *shape, 0, stream.handle, addresses.ctypes.data, 0))


def _uploaded(array: np.ndarray[Any, Any]) -> Buffer:
    array, buffer = np.ascontiguousarray(array), Buffer(array.nbytes)
    checked(driver.cuMemcpyHtoD(buffer.address, array.ctypes.data, array.nbytes))
    checked(driver.cuCtxSynchronize())  # which also waits for whatever else writes the regions
    return buffer
