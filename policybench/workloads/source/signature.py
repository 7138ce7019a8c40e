"""Check arguments against the kernel's declaration, for mistakes that keep the sizes right.

This reads C++ with a regular expression, so it checks only a simple and unique declaration.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from policybench.errors import UsageError
from policybench.workloads.arrays import Element, dtype_of_c_type

_DECORATION = re.compile(r"\b(const|volatile|__restrict__|__grid_constant__)\b|\*")


def check_against_source(
    key: str, text: str, entry: str, given: Mapping[str, np.dtype[Any] | None]
) -> None:
    """`given` has each argument's dtype, or None for one that has no single type or may be null."""
    declared = declared_parameters(text, entry)
    names = [name for _, name in declared]
    if len(declared) != len(given):
        return
    if names != list(given) and set(names) == set(given):
        raise UsageError(f"{key}: arguments go by position. List them as: {', '.join(names)}.")
    for (c_type, _), (name, dtype) in zip(declared, given.items(), strict=True):
        c_type = c_type.removesuffix("*")
        plain = dtype_of_c_type(c_type)
        if dtype is None or plain is None:
            continue
        wanted = Element.named(key, plain).dtype
        if wanted.itemsize < 4:  # bytes and shorts often stand for the bits of another type
            continue
        if (dtype.kind == "f", dtype.itemsize) != (wanted.kind == "f", wanted.itemsize):
            raise UsageError(f"{key}.{name}: the kernel declares {c_type} here, not {dtype}.")


def without_comments(text: str) -> str:
    return re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL)


@functools.lru_cache(maxsize=16)
def declared_parameters(text: str, entry: str) -> list[tuple[str, str]]:
    """The type and the name of each parameter. A pointer's type ends in *."""
    function = re.escape(re.split(r"[<\s]", entry)[0].rpartition(":")[2])
    found = re.findall(rf"__global__[^;{{}}]*?\b{function}\s*\(([^()]*)\)", without_comments(text))
    parameters = []
    for part in re.split(r",(?![^<]*>)", found[0]) if len(found) == 1 else ():
        words = _DECORATION.sub(" ", part.partition("=")[0]).split()
        if words:
            parameters.append((" ".join(words[:-1]) + "*" * part.count("*"), words[-1]))
    return parameters
