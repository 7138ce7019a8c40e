"""Arrays from NumPy, CuPy and PyTorch, without depending on any but NumPy.

The libraries share no bfloat16 or float8, so such an array is held as its bits, with an `encoding`.
"""

import sys
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from policybench.model import values
from policybench.workloads.workload import Array

ENCODINGS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}
_OTHER_NAMES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "float8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
    "int": "int32",
    "unsigned": "uint32",
    "size_t": "uint64",
}
_DTYPES = (
    *("float16", "float32", "float64", *ENCODINGS, "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *_OTHER_NAMES,
)
_C_TYPES = {
    **_OTHER_NAMES,
    **{"bool": "bool", "char": "int8", "signed char": "int8", "short": "int16"},
    **{"long": "int64", "long long": "int64"},
    **{f"{name}_t": name for name in _DTYPES if "int" in name and name[-1].isdigit()},
}


def dtype_of_c_type(c_type: str) -> str | None:
    """For a plain number's type, as source or a demangled symbol spells it."""
    words = [word for word in c_type.split() if word not in ("const", "volatile")]
    if words[:1] == ["unsigned"] and (signed := _C_TYPES.get(" ".join(words[1:]))):
        return f"u{signed}"
    return _C_TYPES.get(" ".join(words))


@dataclass(frozen=True)
class Element:
    """The type of an array's values."""

    dtype: np.dtype[Any]
    encoding: str | None = None

    @classmethod
    def named(cls, key: str, name: object) -> "Element":
        chosen = values.choice(key, name, _DTYPES)
        return _element(_OTHER_NAMES.get(chosen, chosen))

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f" or bool(self.encoding)

    @cached_property
    def limits(self) -> tuple[float, float]:
        import ml_dtypes

        if self.is_float:
            most = float(ml_dtypes.finfo(_numpy_type(str(self))).max)
            return -most, most
        if self.dtype.kind == "b":
            return 0, 1
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max

    def stored(self, numbers: Any) -> Array:
        """The numbers as a host array of this type, each rounded to the nearest value."""
        return np.asarray(numbers).astype(self._numpy_type).view(self.dtype)

    @cached_property
    def _numpy_type(self) -> Any:
        return _numpy_type(str(self))

    def __str__(self) -> str:
        return self.encoding or self.dtype.name


@cache
def _element(name: str) -> Element:
    return Element(np.dtype(ENCODINGS.get(name, name)), name if name in ENCODINGS else None)


@dataclass(frozen=True)
class Held:
    array: Array
    encoding: str | None = None
    from_torch: bool = False

    @property
    def element(self) -> Element:
        return Element(self.array.dtype, self.encoding)


def decoded(array: Array, encoding: str | None) -> Array:
    """The numbers that an array stands for, as float32 if it is encoded."""
    if encoding is None:
        return array
    if encoding == "bfloat16":
        return (array.astype(np.uint32) << 16).view(np.float32)
    table = np.arange(256, dtype=np.uint8).view(_numpy_type(encoding)).astype(np.float32)
    return (table if isinstance(array, np.ndarray) else sys.modules["cupy"].asarray(table))[array]


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.generic)


def on_host(value: Any) -> Held:
    """A copy that can be sent to a worker."""
    bits, encoding = _as_bits(value)
    if _is_tensor(value):
        return Held(bits.cpu().contiguous().numpy().copy(), encoding, from_torch=True)
    return Held(np.array(bits.get() if hasattr(bits, "get") else bits, order="C"), encoding)


def on_gpu(xp: Any, value: Any) -> Held:
    """A view of the same memory if it is on the GPU already, or else a copy."""
    bits, encoding = _as_bits(value)
    if not _is_tensor(value):
        return Held(xp.asarray(bits), encoding)
    array = xp.from_dlpack(bits) if bits.is_cuda else xp.asarray(bits.numpy())
    return Held(array, encoding, from_torch=True)


def as_given(held: Held) -> Any:
    """A copy, in the library that the user's array came from."""
    if not held.from_torch:
        return decoded(held.array.copy(), held.encoding)
    import torch

    tensor = torch.from_dlpack(held.array.copy())
    return tensor.view(getattr(torch, held.encoding)) if held.encoding else tensor


def _numpy_type(name: str) -> Any:
    import ml_dtypes

    return getattr(ml_dtypes, name) if name in ENCODINGS else np.dtype(name)


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _as_bits(value: Any) -> tuple[Any, str | None]:
    name = str(getattr(value, "dtype", "")).removeprefix("torch.")
    encoding = name if name in ENCODINGS else None
    if not _is_tensor(value):
        return (value.view(ENCODINGS[name]) if encoding else value), encoding
    tensor = value.detach()
    if encoding or (tensor.is_floating_point() and tensor.element_size() == 1):
        # Floats of one byte that have no encoding here are compared bit for bit.
        tensor = tensor.view(getattr(sys.modules["torch"], ENCODINGS.get(name, "uint8")))
    return tensor, encoding


def unmatched(actual: Array, expected: Array, rtol: float = 0, atol: float = 0) -> int:
    """How many values have no match in their row of `expected`. Both are on the host, and sorted.

    Place by place, one other value would count for all that it shifts.
    """
    count = 0
    for ours, theirs in zip(*(a.reshape(-1, a.shape[-1]) for a in (actual, expected)), strict=True):
        if rtol or atol:
            ours = _rounded_to(theirs, ours, rtol, atol)
        equals_before = np.arange(len(ours)) - ours.searchsorted(ours)
        available = theirs.searchsorted(ours, "right") - theirs.searchsorted(ours)
        count += int((equals_before >= available).sum())
    return count


def _rounded_to(allowed: Array, row: Array, rtol: float, atol: float) -> Array:
    """Each value becomes the nearest allowed one, if that is within the tolerance."""
    exact = allowed.astype("float64")
    with np.errstate(invalid="ignore"):  # between infinities
        midpoints = exact[:-1] / 2 + exact[1:] / 2
    nearest = allowed[midpoints.searchsorted(row)]
    return np.sort(np.where(np.isclose(row, nearest, rtol, atol), nearest, row))
