"""A kernel's arguments, as a spec declares them or as Python gives them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from policybench.errors import UsageError
from policybench.kernels.own import arrays
from policybench.kernels.own.arrays import Held
from policybench.kernels.workload import Inputs
from policybench.plan import arithmetic, values
from policybench.plan.arithmetic import Names

_FILLS = ("random", "normal", "zeros", "ones", "arange")


@dataclass(frozen=True)
class Scalar:
    key: str
    dtype: str
    value: Any

    def resolved(self, names: Names) -> np.generic:
        dtype, bfloat16 = _dtype(self.key, self.dtype, names)
        key = f"{self.key}.value"
        if bfloat16:
            return arrays.to_bfloat16([arithmetic.evaluate(key, self.value, names)])[0]
        if dtype.kind in "fb":
            return dtype.type(arithmetic.evaluate(key, self.value, names))
        limits = np.iinfo(dtype)
        number = arithmetic.count(key, self.value, names, low=limits.min)
        return dtype.type(values.integer(key, number, limits.min, limits.max))

    def element(self, names: Names) -> np.dtype[Any]:
        return _dtype(self.key, self.dtype, names)[0]


@dataclass(frozen=True)
class Declared:
    """An array that policybench makes. With no `fill` it is an output."""

    key: str
    dtype: str
    shape: Any
    fill: Any = None
    high: Any = None
    check: bool = True

    def resolved(self, names: Names) -> tuple[Any, ...]:
        """All that the array's content depends on, the seed apart."""
        shape = arithmetic.counts(f"{self.key}.shape", self.shape, names)
        dtype, bfloat16 = _dtype(self.key, self.dtype, names)
        is_float = dtype.kind == "f" or bfloat16
        fill = self.fill
        if isinstance(fill, str):
            fill = values.choice(f"{self.key}.fill", fill, _FILLS)
        elif not isinstance(fill, int | float | None):
            raise values.rejected(f"{self.key}.fill", fill, f"a number, or {', '.join(_FILLS)}")
        high = (
            (1 if is_float else 2 if dtype.kind == "b" else 100) if self.high is None else self.high
        )
        return shape, dtype, bfloat16, fill, arithmetic.evaluate(f"{self.key}.high", high, names)

    def make(self, names: Names, inputs: Inputs) -> Held:
        recipe = self.resolved(names)
        return inputs.latest(self.key, recipe, lambda: _filled(inputs, *recipe))

    def element(self, names: Names) -> np.dtype[Any]:
        return _dtype(self.key, self.dtype, names)[0]


@dataclass(frozen=True, eq=False)
class Given:
    """A copy of an array from Python."""

    key: str
    held: Held
    check: bool = True

    def resolved(self, names: Names) -> None:
        """Nothing about it depends on the cell."""

    def make(self, names: Names, inputs: Inputs) -> Held:
        upload = inputs.xp.asarray
        return inputs.once(self.key, lambda: replace(self.held, array=upload(self.held.array)))

    def element(self, names: Names) -> np.dtype[Any]:
        return self.held.array.dtype

    def __repr__(self) -> str:
        array = self.held.array
        return f"{array.dtype}{array.shape} {hashlib.sha256(array.data).hexdigest()}"


Argument = Scalar | Declared | Given


def parse_argument(key: str, given: Any) -> Argument:
    if isinstance(given, np.generic):
        return Scalar(key, given.dtype.name, given.item())
    if arrays.is_array(given):
        return Given(key, arrays.on_host(given))
    if not isinstance(given, Mapping):
        raise values.rejected(
            key,
            given,
            "an array, a typed scalar such as numpy.int32(5), or a table such as "
            '{dtype = "int32", value = 5} or {dtype = "float32", shape = "n", fill = "random"}',
        )
    table = values.table(key, given, ("dtype", "value", "shape", "fill", "high", "check"))
    if "dtype" not in table or ("value" in table) == ("shape" in table):
        raise UsageError(f"{key}: give a dtype, and a shape (for an array) or a value (a scalar).")
    if "value" in table:
        return Scalar(key, **values.table(key, table, ("dtype", "value")))
    values.flag(f"{key}.check", table.get("check", True))
    return Declared(key, **table)


def _dtype(key: str, name: Any, names: Names) -> tuple[np.dtype[Any], bool]:
    if not isinstance(name, str):  # such as numpy.float32 or torch.float32
        name = getattr(name, "__name__", str(name).removeprefix("torch."))
    return arrays.dtype_named(f"{key}.dtype", arithmetic.filled(f"{key}.dtype", name, names))


def _filled(
    inputs: Inputs, shape: tuple[int, ...], dtype: Any, bfloat16: bool, fill: Any, high: float
) -> Held:
    on_gpu = inputs.xp.empty(shape, dtype)  # first, so that too large an array fails at once
    if fill is None:
        return Held(on_gpu, bfloat16)
    if fill == "random" and (dtype.kind == "f" or bfloat16):
        host = high * inputs.rng.random(shape, np.float32)
    elif fill == "random":
        host = inputs.rng.integers(0, int(high), shape, dtype)
    elif fill == "normal":
        host = high * inputs.rng.standard_normal(shape, np.float32)
    elif fill == "arange":
        host = np.arange(on_gpu.size).reshape(shape)
    else:
        host = np.full(shape, {"zeros": 0, "ones": 1}.get(fill, fill))
    on_gpu[...] = inputs.xp.asarray(arrays.to_bfloat16(host) if bfloat16 else host.astype(dtype))
    return Held(on_gpu, bfloat16)
