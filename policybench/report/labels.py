"""Words for cells, shared by tables and plots."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any

import pandas as pd

from policybench.plan.cells import AXES

if TYPE_CHECKING:
    from policybench.run import Run

AXIS_TITLES = {
    "cluster_shape": "cluster size",
    "blocks_per_sm": "blocks per SM",
    "block_size": "threads per block",
    "grid": "grid (clusters)",
    "waves": "grid (waves)",
}
HEADINGS = {
    "base_winner": "was",
    "new_winner": "now",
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


def varying(rows: pd.DataFrame, axes: Iterable[str]) -> list[str]:
    return [axis for axis in axes if rows[axis].nunique(dropna=False) > 1]


def telling_axes(cells: pd.DataFrame) -> list[str]:
    """The axes needed to tell these cells apart. Another harness's table may lack some."""
    if "cluster_shape" not in cells:
        return [axis for axis in AXES if axis in cells]
    changing = varying(cells, [axis for axis in SHOWN_AXES if axis in cells])
    if (
        "params" in changing
        and "kernel" in cells
        and cells.groupby("kernel")["params"].nunique().max() == 1
    ):
        changing.remove("params")
    return [axis for axis in SHOWN_AXES if axis in changing or (axis in _ALWAYS and axis in cells)]


def value_label(axis: str, value: Any) -> str:
    if pd.isna(value):
        return "max" if axis == "blocks_per_sm" else ""
    if axis == "block_size" and not value:  # several kernels of a captured function together
        return ""
    if axis == "gpu":
        return short_gpu(str(value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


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


def gpu_label(run: "Run") -> str:
    """What a single run has in its `gpu` columns."""
    return run.cells["gpu"].iloc[0]


def gpu_of(run: "Run") -> str:
    return short_gpu(gpu_label(run))


def part_on(run: "Run", gpu: str) -> "Run":
    return next(part for part in run.runs if gpu_label(part) == gpu)


def incomplete(folder: Path | None) -> str:
    command = f"python -m policybench sweep --resume {quote(str(folder))}"
    return f"The run is incomplete. Finish it with: {command}"


def effort(spec: Mapping[str, Any]) -> str:
    """Such as "5 x 8 to 256 rounds". A stored spec may have no `max_rounds`."""
    least, most = spec["rounds"], spec.get("max_rounds", spec["rounds"])
    return f"{spec['replicates']} x {least}{f' to {most}' if most > least else ''} rounds"
