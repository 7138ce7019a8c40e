"""Arrays from NumPy, CuPy and PyTorch, without depending on any but NumPy.

NumPy has no bfloat16, so such an array is held as its bits, in uint16, with a flag.
"""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from policybench.kernels.workload import Array
from policybench.plan import values

BFLOAT16 = "bfloat16"
_C_NAMES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "__half": "float16",
    "__nv_bfloat16": BFLOAT16,
    "int": "int32",
    "unsigned": "uint32",
    "size_t": "uint64",
}
_DTYPES = (
    *("float16", BFLOAT16, "float32", "float64", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *_C_NAMES,
)


@dataclass(frozen=True)
class Held:
    array: Array
    bfloat16: bool = False
    from_torch: bool = False


def dtype_named(key: str, name: object) -> tuple[np.dtype[Any], bool]:
    """The dtype that stores the type, and whether the type is bfloat16."""
    chosen = values.choice(key, name, _DTYPES)
    chosen = _C_NAMES.get(chosen, chosen)
    return np.dtype("uint16" if chosen == BFLOAT16 else chosen), chosen == BFLOAT16


def to_bfloat16(floats: Array) -> Array:
    bits = np.asarray(floats, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def from_bfloat16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.generic)


def on_host(value: Any) -> Held:
    """A copy that can be sent to a worker."""
    if _is_tensor(value):
        tensor, bfloat16 = _as_bits(value)
        return Held(tensor.cpu().contiguous().numpy().copy(), bfloat16, from_torch=True)
    array = value.get() if hasattr(value, "get") else value
    return Held(np.array(array, order="C"))


def on_gpu(xp: Any, value: Any) -> Held:
    """A view of the same memory if it is on the GPU already, or else a copy."""
    if not _is_tensor(value):
        return Held(xp.asarray(value))
    tensor, bfloat16 = _as_bits(value)
    array = xp.from_dlpack(tensor) if tensor.is_cuda else xp.asarray(tensor.numpy())
    return Held(array, bfloat16, from_torch=True)


def as_given(held: Held) -> Any:
    """A copy, in the library that the user's array came from."""
    if not held.from_torch:
        return from_bfloat16(held.array) if held.bfloat16 else held.array.copy()
    import torch

    tensor = torch.from_dlpack(held.array.copy())
    return tensor.view(torch.bfloat16) if held.bfloat16 else tensor


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _as_bits(tensor: Any) -> tuple[Any, bool]:
    torch, tensor = sys.modules["torch"], tensor.detach()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.uint16), True
    if tensor.is_floating_point() and tensor.element_size() == 1:
        return tensor.view(torch.uint8), False  # float8 is compared bit for bit
    return tensor, False
