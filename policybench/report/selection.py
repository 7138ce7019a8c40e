"""Choose rows for a plot, from a run's tables or from another harness's DataFrame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from policybench.analysis.samples import number_cells, validated
from policybench.analysis.summary import summarize
from policybench.errors import UsageError
from policybench.plan import values
from policybench.plan.cells import AXES
from policybench.plan.spec import CONTROL
from policybench.report.labels import short_gpu, value_label

_ABSENT: dict[str, Any] = {
    **dict.fromkeys(["gpu", "kernel", "params", "launch", "l2", "unit", "reason"], ""),
    **dict.fromkeys(
        ["blocks_per_sm", "block_size", "waves", "grid", "blocks", "occupancy"], np.nan
    ),
    **dict.fromkeys(["work", "time_us", "time_low_us", "time_high_us", "throughput"], np.nan),
    "cluster_size": 0,
    "status": "ok",
    "baseline": "baseline",
}


def with_all_axes(frame: pd.DataFrame, also: tuple[str, ...] = ()) -> pd.DataFrame:
    wanted = ("gpu", *AXES, *also)
    frame = frame.assign(**{k: v for k, v in _ABSENT.items() if k in wanted and k not in frame})
    if "cluster_shape" not in frame:
        frame["cluster_shape"] = frame["cluster_size"].astype(str).replace("0", "")
    return frame.astype({"gpu": str, "kernel": str})


def as_summary(frame: pd.DataFrame) -> pd.DataFrame:
    """Samples are judged against DEFAULT. Verdicts are taken as they are."""
    if "verdict" in frame:
        return with_all_axes(frame, tuple(_ABSENT))
    samples = with_all_axes(validated(frame)).astype({"policy": str})
    arms = [policy for policy in samples["policy"].unique() if policy != CONTROL]
    cell, cells = number_cells(samples, ["gpu", *AXES])
    cells = with_all_axes(cells, ("blocks", "occupancy", "work", "unit", "status", "reason"))
    baseline = "DEFAULT" if "DEFAULT" in arms else arms[0]
    return summarize(
        cells.assign(cell=cells.index), samples.assign(cell=cell), arms, baseline, 0.02
    )


def selected(rows: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """The rows with one of the given values on each of the given axes."""
    allowed = [name for name in ("cell", "gpu", *AXES, "policy") if name in rows]
    for name, wanted in values.table("where", where, allowed).items():
        number, present = pd.factorize(rows[name], use_na_sentinel=False)
        labels = [value_label(name, value) for value in present]
        chosen: list[int] = []
        for value in values.listed(name, wanted, lambda key, value: value):
            if not (found := _matching(name, value, labels)):
                raise values.rejected(name, value, f"one of: {', '.join(labels[:20])}")
            chosen += found
        rows = rows[np.isin(number, chosen)]
    if rows.empty:
        raise UsageError("There is nothing to plot: no cell has a result.")
    return rows


def _matching(axis: str, value: Any, labels: list[str]) -> list[int]:
    parsed = values.FreeParameter().parse(axis, value)
    word = values.normal(short_gpu(value_label(axis, parsed)))
    exact = [i for i, label in enumerate(labels) if values.normal(label) == word]
    if exact or axis not in ("gpu", "params"):
        return exact
    if axis == "params":  # one of the settings is enough
        return [i for i, label in enumerate(labels) if word in label.lower().split()]
    return [i for i, label in enumerate(labels) if word in values.normal(label)]
