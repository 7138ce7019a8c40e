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
from policybench.workloads import arrays
from policybench.workloads.arrays import Element, Held
from policybench.workloads.source import tensor_map
from policybench.workloads.source.reference import parse_comparison
from policybench.workloads.user_code import existing
from policybench.workloads.workload import NORMAL, Array, Comparison, Inputs

_FILLS = ("random", "normal", "zeros", "ones", "arange")
_CHECK_KEYS = ("check", "unordered", "differing", "compare")
_FILE_KEYS = ("file", "dtype", "shape", *_CHECK_KEYS)
_POINTER_KEYS = ("memory", "offset", "dtype", "shape", "output", *_CHECK_KEYS)
_KEYS = (
    *dict.fromkeys(
        [
            "dtype",
            "value",
            "shape",
            "fill",
            "high",
            "array",
            "tensor_map",
            *_FILE_KEYS,
            *_POINTER_KEYS,
        ]
    ),
)
_MOST_BYTES, _MAX_NESTING = 2**48, 16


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
        key, element = f"{self.key}.value", self.element(names)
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

    def element(self, names: Names) -> Element:
        return _element(self.key, self.dtype, names)

    def sizes(self, names: Names) -> tuple[int, ...]:
        shape = arithmetic.counts(f"{self.key}.shape", self.shape, names)
        if math.prod(shape) > _MOST_BYTES:
            raise values.rejected(f"{self.key}.shape", self.shape, "a shape that a GPU could hold")
        return shape

    def recipe(self, names: Names) -> tuple[Any, ...]:
        """Everything but the seed that the array's content depends on."""
        element, fill, key = self.element(names), self.fill, self.key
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
        low, most = element.limits
        if fill == "random" and not (low if element.is_float else 1) <= high <= most + 1:
            raise values.rejected(f"{key}.high", self.high, f"a bound that {element} can reach")
        return self.sizes(names), element, fill, high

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
    """The likely fields of a captured struct, by its source."""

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


def parse_argument(key: str, given: Any, folder: Path = Path(), depth: int = 0) -> Argument:
    """Files are relative to `folder`."""
    if isinstance(given, Mapping) and isinstance(given.get("bytes"), str):
        parsed = {
            f".{name}": parse_argument(f"{key}.{name}", each, folder, depth + 1)
            for name, each in given.items()
            if name != "bytes" and _require_identifier(key, name)
        }
        return Struct(key, parsed, File(f"{key}.bytes", given["bytes"], folder))
    if isinstance(given, np.generic):
        return Scalar(key, given.dtype.name, given.item())
    if arrays.is_array(given):
        return Given(key, arrays.on_host(given))
    if depth < _MAX_NESTING and (members := _members(key, given)):
        parsed = {
            step: parse_argument(key + step, v, folder, depth + 1) for step, v in members.items()
        }
        return Struct(key, parsed)
    if not isinstance(given, Mapping):
        raise values.rejected(
            key,
            given,
            "an array, a typed scalar such as numpy.int32(5), or a table such as "
            '{dtype = "int32", value = 5} or {dtype = "float32", shape = "n", fill = "random"}',
        )
    table = values.table(key, given, _KEYS)
    settings = table.pop("tensor_map", None)
    plain = _plain_argument(key, table, folder)
    if settings is None:
        return plain
    if isinstance(plain, Scalar | Pointer):
        raise UsageError(f"{key}: a tensor map needs an array. Give a shape in place of the value.")
    return Mapped(
        key, plain, tensor_map.parse_settings(f"{key}.tensor_map", values.plain(settings))
    )


def _members(key: str, given: Any) -> dict[str, Any] | None:
    """A struct's members, or None if it is not one. A table of only arguments is a struct."""
    if isinstance(given, list | tuple):
        members = {f"[{index}]": each for index, each in enumerate(given)}
    elif isinstance(given, Mapping) and "tensor_map" not in map(values.normal, given):
        members = {f".{name}": each for name, each in given.items()}
    else:
        return None
    are_arguments = [_may_be_argument(each) for each in members.values()]
    if set(map(values.normal, members)) == {".array"} or not any(are_arguments):
        return members if all(isinstance(each, Mapping) for each in members.values()) else None
    if not all(are_arguments) and {".dtype", ".file", ".memory"} & {*map(values.normal, members)}:
        return None
    for step in members:
        if step[0] == ".":
            _require_identifier(key, step[1:])
    return members


def _require_identifier(key: str, name: object) -> bool:
    if not str(name).isidentifier():
        raise values.rejected(key, name, "the name of the struct's field")
    return True


def _may_be_argument(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and all(map(_may_be_argument, given))
    return isinstance(given, Mapping | np.generic) or arrays.is_array(given)


def _plain_argument(
    key: str, table: dict[str, Any], folder: Path
) -> Scalar | Declared | Given | Stored | Pointer | Alias:
    checks: dict[str, Any] = {
        "check": values.flag(f"{key}.check", values.plain(table.get("check", True))),
        "comparison": parse_comparison(key, table, folder),
    }
    if "array" in table:
        array = values.table(key, table, ("array", *_CHECK_KEYS))["array"]
        if isinstance(array, str):
            return Alias(key, array)
        if not arrays.is_array(array):
            raise values.rejected(f"{key}.array", array, "another argument's name, or an array")
        return Given(key, arrays.on_host(array), **checks)
    own = values.plain({name: each for name, each in table.items() if name not in _CHECK_KEYS})
    if "file" in own:
        values.table(key, table, _FILE_KEYS)
        return Stored(key, File(f"{key}.file", str(own.pop("file")), folder), **own, **checks)
    if "memory" in own:
        values.table(key, table, _POINTER_KEYS)
        is_output = values.flag(f"{key}.output", own.pop("output", False))
        comparison = checks["comparison"]
        if (is_output or comparison.unordered or comparison.differing) and "shape" not in own:
            raise UsageError(f"{key}: give it a shape, as the capture does not say where it ends.")
        file = File(f"{key}.memory", str(own.pop("memory")), folder)
        return Pointer(key, file, is_output=is_output, **own, **checks)
    if "value" in table and "shape" not in table:
        return Scalar(
            key, **{"dtype": None, **values.table(key, values.plain(table), ("dtype", "value"))}
        )
    if "dtype" not in table or "value" in table or "shape" not in table:
        raise UsageError(f"{key}: give a dtype, and a shape (for an array) or a value (a scalar).")
    return Declared(key, **values.table(key, own, ("dtype", "shape", "fill", "high")), **checks)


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
    inputs: Inputs, key: str, shape: tuple[int, ...], element: Element, fill: Any, high: float
) -> Held:
    if fill in ("random", "normal") and element.dtype == np.float32:  # the host is far slower
        noise = inputs.noise(inputs.rng_of(key), shape, NORMAL if fill == "normal" else np.float32)
        return Held(noise if high == 1 else noise * np.float32(high))
    # First, so that too large an array fails at once.
    on_gpu = inputs.xp.empty(shape, element.dtype)
    if fill is not None:
        numbers = _numbers(inputs.rng_of(key), shape, element, fill, high)
        on_gpu[...] = inputs.xp.asarray(element.stored(numbers))
    return Held(on_gpu, element.encoding)


def _numbers(
    rng: np.random.Generator, shape: tuple[int, ...], element: Element, fill: Any, high: float
) -> Array:
    if fill == "random" and element.is_float:
        return high * rng.random(shape, np.float32)
    if fill == "random":
        return rng.integers(0, int(high), shape, element.dtype)
    if fill == "normal":
        return high * rng.standard_normal(shape, np.float32)
    if fill == "arange":
        return np.arange(math.prod(shape)).reshape(shape)
    return np.full(shape, {"zeros": 0, "ones": 1}.get(fill, fill))
