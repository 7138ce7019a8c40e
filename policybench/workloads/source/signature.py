"""Check arguments against the kernel's declaration, for mistakes that keep the sizes right.

This reads C++ with a regular expression, so it checks only a simple and unique declaration.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from policybench.errors import UsageError

_PLAIN_TYPES = {"float": ("f", 4), "double": ("f", 8), "int": ("iu", 4), "unsigned": ("iu", 4)}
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
        if dtype is None:
            continue
        c_type = c_type.removesuffix("*")
        kinds, size = _PLAIN_TYPES.get(c_type, (dtype.kind, dtype.itemsize))
        if dtype.kind not in kinds or dtype.itemsize != size:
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
            parameters.append((" ".join(words[:-1]) + ("*" if "*" in part else ""), words[-1]))
    return parameters
