"""Words for cells, shared by tables and plots."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from policybench.model.axes import BY_COLUMN, CELL_COLUMNS, LATER_AXES, NO_CLUSTER, SHOWN_COLUMNS
from policybench.model.metadata import Method
from policybench.model.values import counted

_ALWAYS = ("kernel", "cluster_shape", "blocks_per_sm")
_HEADINGS = {"base_winner": "was", "new_winner": "now"}


def heading(column: str) -> str:
    return (column in BY_COLUMN and BY_COLUMN[column].heading) or _HEADINGS.get(column, column)


def title(column: str) -> str:
    return (column in BY_COLUMN and BY_COLUMN[column].title) or column


def varying(rows: pd.DataFrame, axes: Iterable[str]) -> list[str]:
    return [axis for axis in axes if rows[axis].nunique(dropna=False) > 1]


def distinguishing_axes(cells: pd.DataFrame) -> list[str]:
    """The axes needed to tell these cells apart. Another harness's table may lack some."""
    if "cluster_shape" not in cells:
        return [axis for axis in CELL_COLUMNS if axis in cells]
    present = [axis for axis in SHOWN_COLUMNS if axis in cells]
    changing = varying(cells, present)
    if (
        "params" in changing
        and "kernel" in cells
        and cells.groupby("kernel")["params"].nunique().max() == 1
    ):
        changing.remove("params")
    return [axis for axis in present if axis in changing or axis in _ALWAYS]


def value_label(column: str, value: Any) -> str:
    if pd.isna(value):
        return BY_COLUMN[column].null if column in BY_COLUMN else ""
    if column == "block_size" and not value:  # several kernels of a captured function together
        return ""
    if column == "gpu":
        return short_gpu(str(value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def phrase(row: Any, columns: Iterable[str]) -> str:
    """A row's values in words, such as "1 wave, 256 threads, warm L2"."""
    text = ", ".join(filter(None, (_in_words(column, row[column]) for column in columns)))
    if f"cluster {NO_CLUSTER}" not in text:
        return text
    return re.sub(r"(?<=\d )cluster", "block", text).replace(f"cluster {NO_CLUSTER}", "no cluster")


def _in_words(column: str, value: Any) -> str:
    label = value_label(column, value)
    if label and column in BY_COLUMN:
        return BY_COLUMN[column].label.format(label, s="" if label == "1" else "s")
    is_a_parameter = column not in ("gpu", "policy", "node", *CELL_COLUMNS)
    return f"{column}={label}" if label and is_a_parameter else label


def without_default_axes(row: Any, columns: Iterable[str]) -> list[str]:
    """The columns without the newer axes at their defaults, so a name is stable over releases."""
    usual = {axis.column: value_label(axis.column, axis.when_absent) for axis in LATER_AXES}
    return [column for column in columns if value_label(column, row[column]) != usual.get(column)]


def short_gpu(name: str) -> str:
    return name.removeprefix("NVIDIA ")


def processes_and_rounds(method: Method) -> str:
    """How much was measured, such as "5 processes of 8 to 256 rounds"."""
    most = f" to {method.max_rounds}" if method.max_rounds > method.rounds else ""
    extra = f" (+{method.extra_replicates} where unclear)" if method.extra_replicates else ""
    return f"{counted(method.replicates, 'process')} of {method.rounds}{most} rounds{extra}"


def percent(share: float) -> str:
    size = abs(share)
    decimals = sum(0 < size < bound for bound in (0.5, 0.01, 0.001))
    return f"{share:.{decimals}%}"
