"""Launch a kernel through the driver. cuda.core's `launch` cannot pass a struct."""

import ctypes
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from policybench.gpu.calls import DriverError, checked
from policybench.gpu.interface import CellFailure
from policybench.model.policies import UNSET
from policybench.model.values import Shape
from policybench.workloads.source.packing import ArrayFacts, Packed
from policybench.workloads.source.tensor_map import BYTES, TensorMap
from policybench.workloads.workload import Array

POLICY_PREFIX = "CU_CLUSTER_SCHEDULING_POLICY_"
_Attribute = driver.CUlaunchAttributeID


def policy_value(policy: str) -> Any:
    return getattr(driver.CUclusterSchedulingPolicy, POLICY_PREFIX + policy)


def launch_config(
    blocks: Sequence[int],
    block: Shape,
    shared_bytes: int,
    cluster: Shape | None,
    policy: str,
    stream: Any,
    is_cooperative: bool = False,
) -> Any:
    """A CUlaunchConfig. With no cluster it has no attributes, and so no policy."""
    shape = driver.CUlaunchAttribute()
    choice = driver.CUlaunchAttribute()
    shape.id = _Attribute.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    sides = shape.value.clusterDim
    sides.x, sides.y, sides.z = cluster or (1, 1, 1)
    choice.id = _Attribute.CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
    if policy != UNSET:
        choice.value.clusterSchedulingPolicyPreference = policy_value(policy)
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.sharedMemBytes = shared_bytes
    config.hStream = stream
    attributes = [shape, choice][: 0 if cluster is None else 1 if policy == UNSET else 2]
    if is_cooperative:
        attributes.append(driver.CUlaunchAttribute())
        attributes[-1].id = _Attribute.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        attributes[-1].value.cooperative = 1
    config.attrs = attributes or [shape]
    config.numAttrs = len(attributes)
    return config


class Launcher:
    """A launch with its arguments packed once."""

    def __init__(self, function: Any, config: Any, args: Sequence[bytes]) -> None:
        self._function, self._config = function, config
        self._args = ctypes.create_string_buffer(b"".join(args))
        starts = accumulate(map(len, args), initial=ctypes.addressof(self._args))
        self._addresses = (ctypes.c_uint64 * (len(args) + 1))(*starts)
        self._table = ctypes.addressof(self._addresses) if args else 0

    def __call__(self) -> None:
        checked(driver.cuLaunchKernelEx(self._config, self._function, self._table, 0))

    def with_last(self, address: int) -> None:
        """Launch with `address` as the last argument, which must be a pointer."""
        ctypes.c_uint64.from_address(self._addresses[-2]).value = address
        self()


class Encoder:
    """Turns a binding's values into bytes. It owns the tensor maps that it puts on the GPU."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = arrays
        self._uploaded = list[Array]()

    def __call__(self, value: Any) -> bytes:
        if isinstance(value, cupy.ndarray):
            return np.uint64(value.data.ptr).tobytes()
        if not isinstance(value, Packed):
            return value.tobytes()
        content = bytearray(value.size)
        for field in value.fields:
            raw = field.value
            if isinstance(raw, ArrayFacts):
                raw = self._of_array(raw, by_address=field.by == "address")
            content[field.offset : field.offset + len(raw)] = raw
        return bytes(content)

    def _of_array(self, facts: ArrayFacts, by_address: bool) -> bytes:
        array = self._arrays[facts.name]
        if not facts.tensor_map:
            return self(array) if by_address else array.get().tobytes()
        raw = _encoded(facts.name, facts.tensor_map, array.data.ptr)
        if not by_address:
            return raw
        self._uploaded.append(cupy.asarray(np.frombuffer(raw, np.uint8)))
        return self(self._uploaded[-1])


def _encoded(name: str, of: TensorMap, address: int) -> bytes:
    def named(kind: Any, ending: str) -> Any:
        return next((each for each in kind if each.name.endswith(f"_{ending}")), None)

    def span(kind: Any, size: int) -> Any:
        return next(each for each in kind if each.name.endswith(f"_{size}B" if size else "NONE"))

    kind = named(driver.CUtensorMapDataType, str(of.element).upper())
    unsigned = named(driver.CUtensorMapDataType, f"UINT{8 * of.element.dtype.itemsize}")
    try:
        tensor_map = checked(
            driver.cuTensorMapEncodeTiled(
                unsigned if kind is None else kind,
                len(of.shape),
                address,
                [driver.cuuint64_t(size) for size in reversed(of.shape)],
                [driver.cuuint64_t(size) for size in reversed(of.strides_bytes or (16,))],
                [driver.cuuint32_t(size) for size in reversed(of.box)],
                [driver.cuuint32_t(size) for size in reversed(of.steps)],
                span(driver.CUtensorMapInterleave, of.interleave),
                span(driver.CUtensorMapSwizzle, of.swizzle),
                span(driver.CUtensorMapL2promotion, of.l2_promotion),
                driver.CUtensorMapFloatOOBfill(int(of.nan_fill)),
            )
        )
    except DriverError as error:
        reason = (
            f"the driver refuses the tensor map of {name} ({error}). See cuTensorMapEncodeTiled."
        )
        raise CellFailure("arguments", reason) from None
    return ctypes.string_at(tensor_map.getPtr(), BYTES)
