"""Choose rows for a plot, from a run's tables or from another harness's DataFrame."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from policybench.analysis.parameters import column_of, parameter_names
from policybench.analysis.samples import number_cells, validated
from policybench.analysis.statistics.ratios import mean_times
from policybench.analysis.summary import summarize
from policybench.analysis.verdicts import in_place, judge, without_stalls
from policybench.errors import UsageError
from policybench.model import values
from policybench.model.axes import AXES, CELL_COLUMNS
from policybench.model.policies import CONTROL
from policybench.model.presets import THRESHOLD
from policybench.model.settings_text import parse_settings, settings_text
from policybench.report.labels import short_gpu, value_label
from policybench.store.tables import with_later_axes

_DEFAULT_IF_ABSENT: dict[str, Any] = {
    **dict.fromkeys(["gpu", "kernel", "params", "unit", "reason"], ""),
    **{axis.name: np.nan if axis.dtype or axis.role == "choice" else "" for axis in AXES},
    **dict.fromkeys(["blocks", "occupancy"], np.nan),
    **dict.fromkeys(["work", "time_us", "time_low_us", "time_high_us", "throughput"], np.nan),
    "cluster_size": 0,
    "status": "ok",
    "baseline": "baseline",
}


def with_all_axes(frame: pd.DataFrame, also: tuple[str, ...] = ()) -> pd.DataFrame:
    wanted = ("gpu", *CELL_COLUMNS, *also)
    frame = with_later_axes(frame)
    frame = frame.assign(
        **{k: v for k, v in _DEFAULT_IF_ABSENT.items() if k in wanted and k not in frame}
    )
    if "cluster_shape" not in frame:
        frame["cluster_shape"] = frame["cluster_size"].astype(str).replace("0", "")
    return frame.astype({"gpu": str, "kernel": str})


def as_summary(frame: pd.DataFrame) -> pd.DataFrame:
    """A summary table. Samples are judged against DEFAULT, and verdicts are taken as they are."""
    if frame.empty:
        raise UsageError("There is nothing to plot: the table has no rows.")
    if {"policy", "ratio", "verdict"} <= set(frame):
        return with_all_axes(frame, tuple(_DEFAULT_IF_ABSENT))
    samples = with_all_axes(validated(frame)).astype({"policy": str})
    arms = [policy for policy in samples["policy"].unique() if policy != CONTROL]
    cell, cells = number_cells(samples, ["gpu", *CELL_COLUMNS])
    cells = with_all_axes(cells, ("blocks", "occupancy", "work", "unit", "status", "reason"))
    baseline = "DEFAULT" if "DEFAULT" in arms else arms[0]
    samples = without_stalls(samples.assign(cell=cell), ["cell"])
    judged = judge(samples, ["cell"], baseline, THRESHOLD)
    means = mean_times(in_place(samples), ["cell", "policy"]).reset_index()
    return summarize(cells.assign(cell=cells.index), judged, means, arms, baseline)


def selected(rows: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """The rows with one of the given values on each of the given axes."""
    for name in parameter_names(rows):
        column = column_of(name)
        if column in where:
            settings = [{"text": f"{name}={value}"} for value in _listed(column, where[column])]
            rows = selected(rows, {"params": settings})
            where = {key: value for key, value in where.items() if key != column}
    allowed = [name for name in ("cell", "gpu", *CELL_COLUMNS, "policy") if name in rows]
    for name, wanted in values.table("where", where, allowed).items():
        number, present = pd.factorize(rows[name], use_na_sentinel=False)
        labels = [value_label(name, value) for value in present]
        chosen: list[int] = []
        for value in _listed(name, wanted):
            found = _matching(name, value, labels)
            if not found:
                raise values.rejected(name, value, f"one of: {', '.join(labels[:20])}")
            chosen += found
        rows = rows[np.isin(number, chosen)]
    if rows.empty:
        raise UsageError("There is nothing to plot: no cell has a result.")
    return rows


def _settings_of(label: str) -> list[str]:
    return [values.normal(settings_text([each])) for each in parse_settings(label).items()]


def _listed(name: str, wanted: Any) -> list[Any]:
    return values.listed(name, wanted, lambda key, value: value)


def _matching(axis: str, value: Any, labels: list[str]) -> list[int]:
    parsed = values.FreeParameter().parse(axis, value)
    word = values.normal(short_gpu(value_label(axis, parsed)))
    exact = [i for i, label in enumerate(labels) if values.normal(label) == word]
    if exact or axis not in ("gpu", "params"):
        return exact
    if axis == "params":  # one of the settings is enough
        return [i for i, label in enumerate(labels) if word in _settings_of(label)]
    return [i for i, label in enumerate(labels) if word in values.normal(label)]
