"""Parsers for the values of a spec, as they come from flags, TOML or Python.

Each takes the key, so that its error can name the key and the allowed values.
"""

import difflib
import math
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from reprlib import repr as brief
from typing import Any, TypeVar

from policybench.errors import UsageError

T = TypeVar("T")
Shape = tuple[int, int, int]
Value = int | float | str

MAX_VALUES = 10_000
MAX_CLUSTER_SIZE = 16
_RANGE = re.compile(r"(\d{1,18})\s*(?:-|\.\.)\s*(\d{1,18})")
_NUMBER = re.compile(r"[+-]?(\d{1,20}(\.\d{0,20})?|\.\d{1,20})(e[+-]?\d{1,2})?", re.IGNORECASE)
_LOSES_DIGITS = re.compile(r"^[+-]?0\d|\.\d+0$")  # as 007 and 1.10 would
_THOUSANDS = re.compile(r"(?<![\w.])\d{1,3},0\d\d(?![\w.])")
_MOST_IN_RANGES = 200_000


@dataclass(frozen=True)
class Parameter:
    """One of a kernel's own axes."""

    meaning: str
    default: int
    low: int
    high: int

    required = False

    @property
    def defaults(self) -> tuple[int, ...]:
        return (self.default,)

    def parse(self, key: str, value: object) -> int:
        return integer(key, value, self.low, self.high)


@dataclass(frozen=True)
class FreeParameter:
    """An axis of a user's kernel or function: numbers or words."""

    defaults: Sequence[Value] = ()
    required: bool = False

    def parse(self, key: str, value: object) -> Value:
        if isinstance(value, bool):
            return value
        if isinstance(value, Mapping) and [*map(normal, value)] == ["text"]:
            return str(*value.values())
        if isinstance(value, Real):
            number(key, value, -sys.float_info.max, sys.float_info.max)
        elif not isinstance(value, str):
            raise rejected(key, value, "numbers or words")
        if not isinstance(value, str):
            return int(value) if isinstance(value, Integral) else float(value)
        if _NUMBER.fullmatch(value) and not _LOSES_DIGITS.search(value):
            return float(value) if (whole := _whole(value)) is None else whole
        return {"true": True, "false": False}.get(value.lower(), value)

    def spelled(self, value: Value) -> object:
        """Plain data that `parse` reads back as exactly this value."""
        with suppress(UsageError):
            if not isinstance(value, str) or listed("", value, self.parse) == [value]:
                return value
        return {"text": value}


AnyParameter = Parameter | FreeParameter


def rejected(key: str, value: object, allowed: str) -> UsageError:
    return UsageError(f"{key}: {brief(value)} is not allowed. Use {allowed}.")


def plain(value: Any) -> Any:
    """The value with NumPy's numbers and arrays turned into Python's, at any depth."""
    if isinstance(value, Mapping):
        return {key: plain(inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def normal(word: object) -> str:
    """The spelling under which keys and names are compared."""
    spelling = str(word).strip().lower().replace("-", "_").replace(" ", "_")
    return "neighbour" if spelling == "neighbor" else spelling


def choice(key: str, value: object, allowed: Collection[str]) -> str:
    """The member of `allowed` that `value` spells, in any letter case."""
    if isinstance(value, str) and value in allowed:
        return value
    spellings = {normal(name): name for name in allowed}
    if normal(value) in spellings:
        return spellings[normal(value)]
    nearest = difflib.get_close_matches(normal(value)[:100], spellings, n=1)
    hint = f" Did you mean {spellings[nearest[0]]}?" if nearest else ""
    raise UsageError(
        f"{key}: {brief(value)} is unknown.{hint} Allowed: {', '.join(allowed) or 'none'}."
    )


def table(key: str, given: Mapping[str, Any], allowed: Collection[str]) -> dict[str, Any]:
    """A table with its keys in their proper spelling, and without those set to None."""
    known: dict[str, Any] = {}
    for spelling, value in given.items():
        name = choice(key, spelling, allowed)
        if name in known and value is not None:
            raise UsageError(f"{name}: given twice, once as {spelling!r}. Keep one.")
        if value is not None:
            known[name] = value
    return known


def flag(key: str, value: object) -> bool:
    value = plain(value)
    if not isinstance(value, bool):
        raise rejected(key, value, "true or false")
    return value


def integer(key: str, value: object, low: int, high: int, also: str = "") -> int:
    parsed = _whole(plain(value))
    if parsed is None or not low <= parsed <= high:
        raise rejected(key, value, f"a whole number from {low} to {high:,}{also}")
    return parsed


def number(key: str, value: object, low: float, high: float) -> float:
    value = plain(value)
    try:
        parsed = float(value) if isinstance(value, str | Real) else math.nan
    except (ValueError, OverflowError):
        parsed = math.nan
    if isinstance(value, bool) or not low <= parsed <= high:
        raise rejected(key, value, f"a number from {low:g} to {high:g}")
    return parsed


def threshold(key: str, value: object) -> float:
    return number(key, value, 0, 0.99)


def cluster_shape(key: str, value: object) -> Shape:
    """A cluster's three dimensions, from `4`, `"2x2"` or `[2, 2, 2]`."""
    parts = value.lower().split("x") if isinstance(value, str) else value
    sides = [_whole(side) or 0 for side in (parts if isinstance(parts, list | tuple) else [parts])]
    if not 1 <= len(sides) <= 3 or min(sides) < 1 or math.prod(sides) > MAX_CLUSTER_SIZE:
        allowed = f"1 to {MAX_CLUSTER_SIZE} blocks, as a size (4) or a shape (2x2, 2x2x2)"
        raise rejected(key, value, allowed)
    x, y, z = [*sides, 1, 1][:3]
    return x, y, z


def neighbour(key: str, value: object) -> str:
    if normal(value) == "none":
        return "none"
    spelled = re.fullmatch(r"(idle|memory)_*:_*0*([1-9]\d{0,2})", normal(value))
    if not spelled:
        raise rejected(key, value, "none, idle:N or memory:N, where N counts SMs")
    return f"{spelled[1]}:{spelled[2]}"


def neighbour_parts(spelled: str) -> tuple[str, int]:
    """A neighbour's kind, and how many SMs it holds."""
    kind, _, count = spelled.partition(":")
    return kind, int(count or 0)


def partition_size(key: str, value: object) -> int | None:
    return None if normal(value) == "all" else integer(key, value, 1, 1024, also=", or all")


def capability(key: str, value: object) -> tuple[int, int]:
    """A compute capability, from `sm_100a`, `100` or `10.0`."""
    spelled = re.fullmatch(r"(?:sm_?|compute_)?(9|1\d)\.?(\d)[af]?", normal(value))
    if not spelled:
        raise rejected(key, value, "a GPU that has clusters, such as sm_90a, sm_100a or sm_120")
    return int(spelled[1]), int(spelled[2])


def shape_of(name: str) -> Shape:
    x, y, z = [*map(int, name.split("x")), 1, 1][:3]
    return x, y, z


def printable(text: object) -> str:
    """The text with control characters escaped, so that a name cannot control the terminal."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda c: f"\\x{ord(c[0]):02x}", str(text))


def counted(count: int, noun: str) -> str:
    """Such as "1 cell" or "1,024 launches"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('ch', 'ss')) else 's'}"


def shape_name(shape: Iterable[int]) -> str:
    return re.sub(r"(x1)+$", "", "x".join(map(str, shape)))


def axis(key: str, value: object, parse: Callable[[str, object], T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(listed(key, value, parse)))


def parameter_values(key: str, value: object, parameter: AnyParameter) -> Sequence[Value]:
    """A single range stays one, so that `tune` can sample it however long it is."""
    span = as_range(key, value[0] if isinstance(value, list) and len(value) == 1 else value)
    if span is None:
        return axis(key, value, parameter.parse)
    parameter.parse(key, span[0])
    parameter.parse(key, span[-1])
    return span


def as_range(key: str, value: object) -> range | None:
    """From `4-8`, or from a table of `from`, `to` and perhaps `multiple_of`."""
    if isinstance(value, range) and value.step > 0 and value and value[0] % value.step == 0:
        return value
    if isinstance(value, str):
        span = _RANGE.fullmatch(value.strip())
        return (span and range(int(span[1]), int(span[2]) + 1)) or None
    if not isinstance(value, Mapping) or not {"from", "to"} & {*map(normal, value)}:
        return None
    given = table(key, value, ("from", "to", "multiple_of"))
    first, last = (integer(f"{key}.{end}", given.get(end), 0, 2**62) for end in ("from", "to"))
    step = integer(f"{key}.multiple_of", given.get("multiple_of", 1), 1, 2**62)
    multiples = range(-(-first // step) * step, last + 1, step)
    if not multiples:
        raise UsageError(f"{key}: no multiple of {step} lies from {first} to {last}. Widen that.")
    return multiples


def spelled_values(given: Sequence[Value]) -> object:
    """Plain data that `parameter_values` reads back."""
    if isinstance(given, range):
        return {"from": given[0], "to": given[-1], "multiple_of": given.step}
    return [*map(FreeParameter().spelled, given)]


def listed(key: str, value: object, parse: Callable[[str, object], T]) -> list[T]:
    """The values of a list, of one value, or of text such as `1,2,4-8`."""
    parsed = []
    for item in _items(key, plain(value)):
        parsed.append(parse(key, item))
        if len(parsed) > MAX_VALUES:
            raise UsageError(f"{key}: more than {MAX_VALUES:,} values. List fewer.")
    if not parsed:
        raise UsageError(f"{key}: the list is empty. Give at least one value.")
    return parsed


def _items(key: str, value: object) -> Iterator[object]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    for item in value if is_list and isinstance(value, Iterable) else [value]:
        if not isinstance(item, str):
            yield from (isinstance(item, Mapping) and as_range(key, item)) or [item]
            continue
        number = _THOUSANDS.search(item)
        if number:
            raise UsageError(
                f"{key}: {number[0]} could be one number or two. Leave out the comma, or for a "
                "list put a space after it."
            )
        for word in _words(item):
            yield from as_range(key, word) or [word]


def _words(text: str) -> list[str]:
    """Split at the commas that are outside brackets, so that pair<int,float> is one word."""
    depth = 0
    cuts = [-1]
    for mark in re.finditer(r"[,<>()\[\]{}]", text):
        depth += (mark[0] in "<([{") - (mark[0] in ">)]}" and depth > 0)
        if mark[0] == "," and not depth:
            cuts.append(mark.start())
    words = [text[a + 1 : b] for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True)]
    return list(filter(None, map(str.strip, text.split(",") if depth else words)))


def require_short_ranges(settings: object) -> None:
    """Limit the total size of a spec's ranges before any is expanded.

    Each axis has its own limit, but a spec can hold thousands of axes.
    """
    pending = [settings]
    count = 0
    while pending:
        each = pending.pop()
        if isinstance(each, Mapping | list | tuple):
            pending += each.values() if isinstance(each, Mapping) else each
        elif isinstance(each, str):
            spans = filter(None, map(_RANGE.fullmatch, map(str.strip, each.split(","))))
            count += sum(min(max(int(span[2]) - int(span[1]), 0), MAX_VALUES) for span in spans)
    if count > _MOST_IN_RANGES:
        raise UsageError(f"The spec's ranges hold over {_MOST_IN_RANGES:,} values. List fewer.")


def path(given: Any) -> Path:
    """The path with ~ expanded. An unknown user's ~name stays as it is, as in a shell."""
    return Path(os.path.expanduser(given))  # noqa: PTH111 - Path.expanduser would raise


def _whole(value: object) -> int | None:
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and re.fullmatch(r"[+-]?\d{1,20}", value.strip()):
        return int(value)
    return None
