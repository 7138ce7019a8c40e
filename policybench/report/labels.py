"""Words for cells, shared by tables and plots."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

HEADINGS = {
    "cluster_shape": "cluster",
    "blocks_per_sm": "blocks/SM",
    "block_size": "threads",
    "grid": "clusters",
    "l2": "L2",
}
SHOWN_AXES = (
    *("kernel", "params", "cluster_shape", "blocks_per_sm", "block_size"),
    *("waves", "grid", "launch", "l2"),
)
_ALWAYS = ("kernel", "cluster_shape", "blocks_per_sm")


def telling_axes(cells: pd.DataFrame) -> list[str]:
    """The axes needed to tell these cells apart."""

    def varies(axis: str) -> bool:
        if axis == "params":
            return bool((cells.groupby("kernel")["params"].nunique() > 1).any())
        return cells[axis].nunique(dropna=False) > 1

    return [axis for axis in SHOWN_AXES if axis in _ALWAYS or varies(axis)]


def value_label(axis: str, value: Any) -> str:
    if pd.isna(value):
        return "max" if axis == "blocks_per_sm" else ""
    if axis == "block_size" and not value:  # several kernels of a captured function together
        return ""
    return f"{value:g}" if isinstance(value, float) else str(value)


def phrase(row: Any, axes: Iterable[str]) -> str:
    """Such as "1 wave, 256 threads, warm L2"."""
    forms = {
        "cluster_shape": "cluster {}",
        "blocks_per_sm": "{} block{}/SM",
        "block_size": "{} thread{}",
        "waves": "{} wave{}",
        "grid": "{} cluster{}",
        "launch": "{} launch",
        "l2": "{} L2",
    }
    labels = ((axis, value_label(axis, row[axis])) for axis in axes)
    return ", ".join(
        forms.get(axis, "{0}").format(label, "" if label == "1" else "s")
        for axis, label in labels
        if label
    )


def short_gpu(name: str) -> str:
    return name.removeprefix("NVIDIA ")
