"""C++ names, from the symbols that the compiler made of them."""

import ctypes
import functools
import re
from typing import Any

_LONGEST_NAME = 48


@functools.lru_cache(maxsize=4096)
def demangled(symbol: str) -> str:
    """The demangled name, or the symbol itself if it is not C++ or libstdc++ is missing."""
    if not symbol.startswith("_Z") or (demangle := _demangler()) is None:
        return symbol
    return (demangle(symbol.encode(), None, None, None) or symbol.encode()).decode()


def qualified_name(symbol: str) -> str:
    """The name with its namespaces and template arguments, but no return type or parameters."""
    name = re.sub(r"\(anonymous namespace\)::|_INTERNAL_\w+::", "", demangled(symbol))
    depth, start = 0, 0
    for at, character in enumerate(name):
        depth += (character == "<") - (character == ">")
        if not depth and character == " ":
            start = at + 1
        elif not depth and character == "(":
            return name[start:at]
    return name[start:]


def short_name(symbol: str) -> str:
    """The name without namespaces and template arguments."""
    name = qualified_name(symbol).partition("<")[0].rpartition(":")[2]
    return (name or symbol)[:_LONGEST_NAME]


def readable_name(symbol: str) -> str:
    """A name to show. The first template argument is kept, as it tells library kernels apart."""
    if generated := re.match(r"kernel_cutlass_(?:kernel_)?(\w+?)_object_at", symbol):
        return generated[1]  # CuTe DSL appends the type of every argument
    outer, _, arguments = qualified_name(symbol).partition("<")
    name = outer.rpartition(":")[2]
    if not arguments:
        return name
    if len(name) + len(arguments) < _LONGEST_NAME:
        return f"{name}<{arguments}"
    first, *rest = re.split(r"[<,]", arguments[:-1])
    return f"{name}<{first.strip().rpartition(':')[2]}{'...' if rest else ''}>"


@functools.cache
def _demangler() -> Any:
    try:
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except (OSError, AttributeError):
        return None
    demangle.restype = ctypes.c_char_p
    return demangle
