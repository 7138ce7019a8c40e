"""What makes two rows the same cell, however its settings were ordered, spelled or stored."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.axes import AXES
from policybench.model.policies import CONTROL, POLICIES, UNSET
from policybench.model.settings_text import parse_settings

_POLICY_NAMES = {values.normal(name): name for name in (*POLICIES, UNSET, CONTROL)}
_NULL_WORDS = {"max", "all"}


def with_consistent_spelling(*frames: pd.DataFrame) -> list[pd.DataFrame]:
    """The frames, with each identifying value respelled as it first appears in any of them.

    Letter case, the order of `params` and a trip through CSV then make no difference.
    """
    normalizers: dict[str, Callable[[Any], Any]] = {"gpu": _text, "kernel": _text}
    normalizers["params"] = lambda text: _settings(_text(text))
    normalizers["cluster_shape"] = lambda shape: re.sub(r"(x1)+$", "", _text(shape).lower())
    normalizers["policy"] = lambda name: _POLICY_NAMES.get(values.normal(name), name)
    normalizers |= {axis.name: _axis_value for axis in AXES}
    first: dict[tuple[str, Any], Any] = {}

    def respelled(column: pd.Series) -> pd.Series:
        try:
            codes, distinct = pd.factorize(column, use_na_sentinel=False)
        except TypeError:
            raise UsageError(f"The {column.name} column must hold single values.") from None
        found = list(distinct)
        new = [first.setdefault((column.name, normalizers[column.name](v)), v) for v in found]
        if all(map(_is_same, new, found)):
            return column
        return pd.Series(np.array(new, object)[codes], column.index).infer_objects()

    return [f.assign(**{n: respelled(f[n]) for n in normalizers if n in f}) for f in frames]


def _is_same(one: Any, other: Any) -> bool:
    is_empty = [pd.isna(each) is True for each in (one, other)]
    return all(is_empty) if any(is_empty) else bool(one == other)


def _settings(text: str) -> tuple[tuple[str, str], ...]:
    spelled = ((name.lower(), _value(value)) for name, value in parse_settings(text).items())
    return tuple(sorted(spelled, key=lambda pair: pair[0]))


def _value(text: str) -> str:
    parsed = values.FreeParameter().parse("params", text)
    return str(int(parsed) if isinstance(parsed, float) and parsed.is_integer() else parsed)


def _text(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _axis_value(value: Any) -> str:
    word = _text(value).strip().lower()
    return "" if word in _NULL_WORDS else _value(word)
