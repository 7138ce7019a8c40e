"""A kernel's arguments and constants, as a spec declares them or as Python gives them."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from policybench.errors import UsageError
from policybench.model import arithmetic, values
from policybench.model.arithmetic import Names
from policybench.workloads.arrays import Element, Held
from policybench.workloads.user_code import existing
from policybench.workloads.workload import NORMAL, Array, Comparison, Inputs

_FILLS = ("random", "normal", "zeros", "ones", "arange")
_MOST_BYTES = 2**48


@dataclass(frozen=True)
class Scalar:
    """Numbers that are passed by value: one, or a list for a C array or a vector type."""

    key: str
    dtype: str | None
    """None leaves it to the source."""
    value: Any

    def element(self, names: Names) -> Element:
        return _element(self.key, self.dtype, names)

    def resolved(self, names: Names) -> Any:
        key = f"{self.key}.value"
        element = self.element(names)
        if isinstance(self.value, list):
            parts = [replace(self, value=each).resolved(names) for each in self.value]
            if len({np.shape(part) for part in parts}) > 1:
                raise values.rejected(key, self.value, "rows of one length")
            return np.array(parts)
        number = arithmetic.evaluate(key, self.value, names)
        if element.dtype.kind == "b":
            return np.bool_(number)
        if not element.is_float:
            number = arithmetic.count(key, self.value, names, low=-(2**63))
        return element.stored(_require_in_range(key, number, element))[()]


@dataclass(frozen=True)
class Declared:
    """An array that policybench makes. With no `fill` it is an output."""

    key: str
    dtype: str
    shape: Any
    fill: Any = None
    high: Any = None
    check: bool = True
    comparison: Comparison = field(default=Comparison(), repr=False)
    low: Any = field(default=0, repr=False)

    def element(self, names: Names) -> Element:
        return _element(self.key, self.dtype, names)

    def sizes(self, names: Names) -> tuple[int, ...]:
        shape = arithmetic.counts(f"{self.key}.shape", self.shape, names)
        if math.prod(shape) > _MOST_BYTES:
            raise values.rejected(f"{self.key}.shape", self.shape, "a shape that a GPU could hold")
        return shape

    def recipe(self, names: Names) -> tuple[Any, ...]:
        """Everything but the seed that the array's content depends on."""
        element = self.element(names)
        fill = self.fill
        key = self.key
        if arithmetic.is_expression(fill, names) and values.normal(fill) not in _FILLS:
            fill = arithmetic.value_of(f"{key}.fill", fill, names)
        if isinstance(fill, str):
            fill = values.choice(f"{key}.fill", fill, _FILLS)
        elif isinstance(fill, int | float):
            fill = _require_in_range(f"{key}.fill", fill, element)
        elif fill is not None:
            raise values.rejected(f"{key}.fill", fill, f"a number, or {', '.join(_FILLS)}")
        default_high = 1 if element.is_float else 2 if element.dtype.kind == "b" else 100
        high = arithmetic.evaluate(
            f"{key}.high", default_high if self.high is None else self.high, names
        )
        low = arithmetic.evaluate(f"{key}.low", self.low, names)
        least, most = element.limits
        if low and fill != "random":
            raise UsageError(f'{key}.low: it needs fill = "random".')
        if fill == "random" and not least <= min(low, high) <= max(low, high) <= most + 1:
            raise values.rejected(f"{key}.high", self.high, f"a bound that {element} can reach")
        if fill == "random" and not element.is_float and int(high) <= int(low):
            raise arithmetic.Impossible(f"{key}.high: {high} is not above its low bound, {low}.")
        return self.sizes(names), element, fill, low, high

    def make(self, names: Names, inputs: Inputs) -> Held:
        recipe = self.recipe(names)
        return inputs.latest(self.key, recipe, lambda: _filled(inputs, self.key, *recipe))


@dataclass(frozen=True, eq=False)
class Given:
    """A copy of an array from Python."""

    key: str
    held: Held
    check: bool = True
    comparison: Comparison = field(default=Comparison())

    def element(self, names: Names) -> Element:
        return self.held.element

    def sizes(self, names: Names) -> tuple[int, ...]:
        return self.held.array.shape

    def make(self, names: Names, inputs: Inputs) -> Held:
        upload = inputs.xp.asarray
        return inputs.once(self.key, lambda: replace(self.held, array=upload(self.held.array)))

    def __repr__(self) -> str:
        array = self.held.array
        return f"{array.dtype}{array.shape} {hashlib.sha256(array.data).hexdigest()}"


@dataclass(frozen=True)
class File:
    """A file beside the spec. Its name may hold {arithmetic}."""

    key: str
    name: str
    folder: Path = field(repr=False)

    def path(self, names: Names) -> Path:
        return existing(self.key, arithmetic.filled(self.key, self.name, names), self.folder)

    def digest(self) -> str:
        """Empty if its name depends on the cell."""
        if "{" in self.name:
            return ""
        with self.path({}).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Stored:
    """An array in a .npy file. A `dtype` or a `shape` is another view of its bytes."""

    key: str
    file: File
    dtype: str | None = None
    shape: Any = None
    check: bool = True
    comparison: Comparison = field(default=Comparison(), repr=False)

    def element(self, names: Names) -> Element:
        return self._held(names).element

    def sizes(self, names: Names) -> tuple[int, ...]:
        return self._held(names).array.shape

    def recipe(self, names: Names) -> tuple[Any, ...]:
        return self.file.path(names), self.element(names), self.sizes(names)

    def make(self, names: Names, inputs: Inputs) -> Held:
        held = self._held(names)
        return inputs.latest(
            self.key,
            self.recipe(names),
            lambda: replace(held, array=inputs.xp.asarray(np.array(held.array, order="C"))),
        )

    def _held(self, names: Names) -> Held:
        path = self.file.path(names)
        try:
            array = np.lib.format.open_memmap(path, "r")
        except (OSError, ValueError, SyntaxError, TokenError) as error:
            raise UsageError(f"{self.key}: {path} is no array from numpy.save ({error}).") from None
        element = _element(self.key, self.dtype or array.dtype.name, names)
        shape = self.shape and arithmetic.counts(f"{self.key}.shape", self.shape, names)
        is_alike = array.dtype == element.dtype or (element.encoding and array.dtype.kind in "uiV")
        if not is_alike or array.itemsize != element.dtype.itemsize or not array.size:
            raise UsageError(
                f"{self.key}: {path} holds {array.size:,} of {array.dtype}. Save it as {element}."
            )
        if shape and math.prod(shape) != array.size:
            raise UsageError(
                f"{self.key}: {path} has the shape {list(array.shape)}, not {list(shape)}."
            )
        return Held(array.view(element.dtype).reshape(shape or array.shape or 1), element.encoding)


@dataclass(frozen=True)
class Pointer:
    """An address in a captured allocation. Pointers that name one file share its memory."""

    key: str
    file: File
    offset: Any = 0
    dtype: str | None = None
    """None leaves it to the source, and failing that stands for plain bytes."""
    shape: Any = None
    is_output: bool = False
    check: bool = True
    comparison: Comparison = field(default=Comparison(), repr=False)

    def element(self, names: Names) -> Element:
        return _element(self.key, self.dtype or "uint8", names)

    def start(self, names: Names) -> int:
        return arithmetic.count(f"{self.key}.offset", self.offset, names, low=0)

    def sizes(self, names: Names) -> tuple[int, ...]:
        return arithmetic.counts(f"{self.key}.shape", self.shape or (), names)

    @property
    def detail(self) -> int:
        """How much the spec says about checking it."""
        return sum(
            [self.is_output, not self.check, self.comparison != Comparison(), bool(self.shape)]
        )


@dataclass(frozen=True)
class Alias:
    """Another argument's array, by its name."""

    key: str
    name: str


@dataclass(frozen=True)
class Mapped:
    """An array that the kernel gets as a tensor map."""

    key: str
    array: Declared | Given | Stored | Alias
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Struct:
    """A struct, or a C array of pointers or structs."""

    key: str
    members: Mapping[str, "Argument"]
    """The members, by what follows the struct's name in C++: ".rows" or "[2]"."""
    content: File | None = field(default=None, repr=False)
    """A captured argument's bytes. The members then replace only their own parts of it."""
    known_fields: tuple[str, ...] = field(default=(), repr=False)
    """Its likely fields, by its source."""
    is_omitted: bool = field(default=False, repr=False)

    @staticmethod
    def offset_of(step: str) -> int | None:
        """A captured pointer goes by its offset in the struct, as in ".at_16"."""
        return int(step[4:]) if re.fullmatch(r"\.at_\d{1,5}", step) else None


Argument = Scalar | Declared | Given | Stored | Pointer | Alias | Mapped | Struct


def walk(argument: Argument, path: str = "") -> Iterator[tuple[str, Argument]]:
    """The argument, and all its members."""
    yield path, argument
    if isinstance(argument, Struct):
        for step, member in argument.members.items():
            yield from walk(member, path + step)


def _element(key: str, name: Any, names: Names) -> Element:
    if not isinstance(name, str):  # such as numpy.float32 or torch.float32
        name = getattr(name, "__name__", str(name).removeprefix("torch."))
    return Element.named(f"{key}.dtype", arithmetic.filled(f"{key}.dtype", name, names))


def _require_in_range(key: str, number: int | float, element: Element) -> int | float:
    """The number, if the element type can hold it. A cast would silently give another number."""
    low, high = element.limits
    if not element.is_float:
        return values.integer(key, number + 0, int(low), int(high), also=f", for {element}")
    if not low <= number <= high and (isinstance(number, int) or math.isfinite(number)):
        raise values.rejected(key, number, f"a number up to {high:g} in size, for {element}")
    return float(number)


def _filled(
    inputs: Inputs,
    key: str,
    shape: tuple[int, ...],
    element: Element,
    fill: Any,
    low: float,
    high: float,
) -> Held:
    if fill in ("random", "normal") and element.dtype == np.float32:  # the host is far slower
        noise = inputs.noise(inputs.rng_of(key), shape, NORMAL if fill == "normal" else np.float32)
        is_plain = (low, high) == (0, 1)
        return Held(noise if is_plain else noise * np.float32(high - low) + np.float32(low))
    if fill == "arange" and not element.encoding:
        return Held(inputs.xp.arange(math.prod(shape)).astype(element.dtype).reshape(shape))
    # First, so that too large an array fails at once.
    on_gpu = inputs.xp.empty(shape, element.dtype)
    if fill is not None:
        numbers = _numbers(inputs.rng_of(key), shape, element, fill, low, high)
        on_gpu[...] = inputs.xp.asarray(element.stored(numbers))
    return Held(on_gpu, element.encoding)


def _numbers(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    element: Element,
    fill: Any,
    low: float,
    high: float,
) -> Array:
    if fill == "random" and element.is_float:
        return low + (high - low) * rng.random(shape, np.float32)
    if fill == "random":
        return rng.integers(int(low), int(high), shape, element.dtype)
    if fill == "normal":
        return high * rng.standard_normal(shape, np.float32)
    if fill == "arange":
        return np.arange(math.prod(shape)).reshape(shape)
    return np.full(shape, {"zeros": 0, "ones": 1}.get(fill, fill))
