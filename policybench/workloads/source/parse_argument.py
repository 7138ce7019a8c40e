"""Read one argument or constant from a spec, or from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from policybench.errors import UsageError
from policybench.model import values
from policybench.workloads import arrays
from policybench.workloads.source import tensor_map
from policybench.workloads.source.arguments import (
    Alias,
    Argument,
    Declared,
    File,
    Given,
    Mapped,
    Pointer,
    Scalar,
    Stored,
    Struct,
)
from policybench.workloads.source.reference import parse_comparison

_CHECK_KEYS = ("check", "unordered", "differing", "compare")
_FILE_KEYS = ("file", "dtype", "shape", *_CHECK_KEYS)
_POINTER_KEYS = ("memory", "offset", "dtype", "shape", "output", *_CHECK_KEYS)
_DECLARED_KEYS = ("dtype", "value", "shape", "fill", "low", "high", "array", "tensor_map")
_KEYS = tuple(dict.fromkeys([*_DECLARED_KEYS, *_FILE_KEYS, *_POINTER_KEYS]))
_MAX_NESTING = 16


def parse_argument(key: str, given: Any, folder: Path = Path(), depth: int = 0) -> Argument:
    """Files are relative to `folder`."""
    if isinstance(given, Mapping) and isinstance(given.get("bytes"), str):
        parsed = {
            f".{name}": parse_argument(f"{key}.{name}", each, folder, depth + 1)
            for name, each in given.items()
            if name != "bytes" and _require_identifier(key, name)
        }
        return Struct(key, parsed, File(f"{key}.bytes", given["bytes"], folder))
    if isinstance(given, Mapping) and not given:
        return Struct(key, {})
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
    settings = values.plain({name: each for name, each in table.items() if name not in _CHECK_KEYS})
    if "file" in settings:
        values.table(key, table, _FILE_KEYS)
        return Stored(
            key, File(f"{key}.file", str(settings.pop("file")), folder), **settings, **checks
        )
    if "memory" in settings:
        values.table(key, table, _POINTER_KEYS)
        is_output = values.flag(f"{key}.output", settings.pop("output", False))
        comparison = checks["comparison"]
        if (is_output or comparison.unordered or comparison.differing) and "shape" not in settings:
            raise UsageError(f"{key}: give it a shape, as the capture does not say where it ends.")
        file = File(f"{key}.memory", str(settings.pop("memory")), folder)
        return Pointer(key, file, is_output=is_output, **settings, **checks)
    if "value" in table and "shape" not in table:
        return Scalar(
            key, **{"dtype": None, **values.table(key, values.plain(table), ("dtype", "value"))}
        )
    if "dtype" not in table or "value" in table or "shape" not in table:
        raise UsageError(f"{key}: give a dtype, and a shape (for an array) or a value (a scalar).")
    return Declared(
        key, **values.table(key, settings, ("dtype", "shape", "fill", "low", "high")), **checks
    )
