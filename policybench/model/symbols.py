"""C++ names, from the symbols that the compiler made of them."""

import ctypes
import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

_LONGEST_NAME = 48
_WORD = re.compile(r"b?f\d+|\d+|(?:(?!b?f\d)[A-Za-z])+")
_MODULE = re.compile(
    r"(?P<length>\d{2,})(?P<marker>_GLOBAL__N__|_INTERNAL_|__)[0-9a-f]{8}_(?P<name_bytes>\d+)_"
)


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


def parameter_types(symbol: str, count: int) -> list[str]:
    """The C++ types of a kernel's `count` parameters. They are empty if the symbol does not say."""
    types = [""]
    depth = 0
    for character in reversed(demangled(symbol).replace("(anonymous namespace)::", "")):
        depth += (character in ">)") - (character in "<(")
        if not depth:
            break
        if depth == 1 and character == ",":
            types.insert(0, "")
        else:
            types[0] = character + types[0]
    types = [each.strip() for each in [*types[:-1], types[-1].removesuffix(")")]]
    return types if len(types) == count else [""] * count


def short_name(symbol: str) -> str:
    """The name without namespaces and template arguments."""
    name = qualified_name(symbol).partition("<")[0].rpartition(":")[2]
    return (name or symbol)[:_LONGEST_NAME]


def distinct_names(symbols: Iterable[str]) -> dict[str, str]:
    """A name to show for each. Kernels of one name get the arguments in which they differ."""
    alike: dict[str, list[str]] = {}
    for symbol in dict.fromkeys(symbols):
        alike.setdefault(readable_name(symbol).partition("<")[0], []).append(symbol)
    names = {}
    for name, members in alike.items():
        words = [_WORD.findall(demangled(symbol)) for symbol in members]
        ends = [f"<{', '.join(each)}>" if each else "" for each in _differences(words)]
        for number, (symbol, end) in enumerate(zip(members, ends, strict=True), 1):
            names[symbol] = name + end + (f" #{number}" if ends.count(end) > 1 else "")
    return names


def _differences(words: list[list[str]]) -> list[list[str]]:
    """For each list, its words at the places where it parts from others that began like it."""
    found: list[list[str]] = [[] for _ in words]
    for column in itertools.zip_longest(*words, fillvalue=""):
        seen: dict[tuple[str, ...], set[str]] = {}
        for differences, word in zip(found, column, strict=True):
            seen.setdefault(tuple(differences), set()).add(word)
        for differences, word in zip(found, column, strict=True):
            differences += [word] if len(seen[tuple(differences)]) > 1 else []
    return [[*filter(None, differences)] for differences in found]


def exact_symbol(name: str, symbols: Sequence[str]) -> str | None:
    """The one symbol that is `name`, or whose qualified name is."""
    wanted = compact_name(name)
    found = [each for each in symbols if wanted in (each, compact_name(qualified_name(each)))]
    return name if name in found else found[0] if len(found) == 1 else None


def compact_name(name: str) -> str:
    """Without spaces, and without the suffixes of integer literals."""
    return re.sub(r"\b(\d+)[ul]+\b", r"\1", name).replace(" ", "")


def shortened(name: str, width: int) -> str:
    """It loses its middle, as what tells kernels apart stands at the end."""
    if len(name) <= width:
        return name
    end = min(max(len(name) - len(name.partition("<")[0]), width // 4), 2 * width // 3)
    return f"{name[: width - end - 3]}...{name[-end:]}"


def readable_name(symbol: str) -> str:
    """A name to show. The first template argument is kept, as it tells library kernels apart."""
    generated = re.match(r"kernel_cutlass_(?:kernel_)?(\w+?)_object_at", symbol)
    if generated:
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


def portable(symbol: str) -> str:
    """With * for what nvcc derives from the source's path, as it does for an unnamed namespace."""
    while found := _MODULE.search(symbol):
        marker, start = found["marker"], found.start("marker")
        name_bytes = int(found["name_bytes"])
        file_end = found.end() + name_bytes + 1
        # The length stands before the marker, where it may follow the digits of another name.
        digits = found["length"]
        size = next((n for n in (2, 3) if start + int(digits[-n:]) >= file_end), len(digits))
        end = start + int(digits[-size:]) + (2 if marker == "__" else 0)
        file = symbol[found.start("name_bytes") : file_end]
        symbol = f"{symbol[: start - size]}*{marker}*_{file}*{symbol[max(end, file_end) :]}"
    return symbol
