"""Check a table of samples, ours or another harness's, and find its cells."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from policybench.analysis.identity import with_consistent_spelling
from policybench.analysis.parameters import column_of, parameter_names
from policybench.errors import UsageError
from policybench.model.axes import CELL_COLUMNS
from policybench.model.values import normal

REQUIRED = ("policy", "replicate", "round", "time_us")
_OWN_COLUMNS = ("cell", "position", "kernel_us", "held_sms")
_MIN_ROWS_PER_CELL = 4
"""A column can be an axis only if it leaves each cell this many rows: two policies, twice."""


def cell_columns(frame: pd.DataFrame) -> list[str]:
    """The columns of the frame that tell its cells apart."""
    return [name for name in ("gpu", *CELL_COLUMNS) if name in frame.columns]


def validated(samples: pd.DataFrame, also: Sequence[str] = ()) -> pd.DataFrame:
    """The samples' known columns, checked, and without the rows whose time is missing."""
    if not isinstance(samples, pd.DataFrame):
        raise UsageError(f"samples must be a DataFrame or a Run, not {type(samples).__name__}.")
    known = ("gpu", *CELL_COLUMNS, *REQUIRED, *also)
    samples = samples.rename(columns=lambda name: normal(name) if normal(name) in known else name)
    levels = [name for name in samples.index.names if name and name not in samples]
    if levels:
        samples = samples.reset_index(levels)
    twice = [name for name in samples.columns[samples.columns.duplicated()] if name in known]
    if twice:
        raise UsageError(f"The samples have two columns named {twice[0]}. Keep one.")
    missing = [name for name in REQUIRED if name not in samples.columns]
    if missing:
        raise UsageError(
            f"The samples have no {' or '.join(missing)} column. They need {', '.join(REQUIRED)}."
        )
    time_us = samples["time_us"]
    if pd.api.types.is_timedelta64_dtype(time_us):
        time_us = time_us / pd.Timedelta(microseconds=1)
    try:
        time_us = pd.to_numeric(time_us).astype("float64")
    except (TypeError, ValueError) as error:
        raise UsageError(f"time_us must hold numbers: {error}.") from None
    in_place = ["kernel_us"] if "kernel_us" in samples and "cell" in samples else []
    frame = samples[[*cell_columns(samples), *REQUIRED, *in_place, *also]].assign(time_us=time_us)
    if time_us.isna().any():
        frame = frame[time_us.notna()]
    if not (np.isfinite(frame["time_us"]) & (frame["time_us"] > 0)).all():
        raise UsageError("time_us must be positive and finite. Drop the rows where it is not.")
    blank = [name for name in REQUIRED if frame[name].isna().any()]
    if blank:
        raise UsageError(f"The {blank[0]} column has empty values. Fill them, or drop those rows.")
    frame = with_consistent_spelling(frame)[0].reset_index(drop=True)
    for name in ("replicate", "round"):
        if frame[name].dtype == object and not frame[name].map(pd.api.types.is_hashable).all():
            raise UsageError(f"The {name} column must hold single values, not lists.")
    parameters = [*map(column_of, parameter_names(samples))]
    unknown = [name for name in samples if name not in (*known, *_OWN_COLUMNS, *parameters)]
    return _with_unknown_axes(
        frame, samples.loc[time_us.notna().to_numpy(), unknown].reset_index(drop=True)
    )


def _with_unknown_axes(frame: pd.DataFrame, unknown: pd.DataFrame) -> pd.DataFrame:
    """Add to `params` each unknown column that turns out to be an axis.

    A column is taken for an axis if it tells apart rows that have the same cell, policy and round.
    """
    if unknown.empty:
        return frame
    cell, _ = number_cells(frame, cell_columns(frame))
    sample, _ = number_cells(
        frame.assign(cell=cell), ["cell", *frame.columns.intersection(["version", *REQUIRED[:3]])]
    )
    is_repeated = sample.duplicated().any()
    pooled_columns = []
    for name, column in unknown.items():
        codes = pd.Series(pd.factorize(column.map(str) if column.dtype == object else column)[0])
        parts = len(pd.MultiIndex.from_arrays([cell, codes]).unique())
        if not cell.nunique() < parts <= len(frame) / _MIN_ROWS_PER_CELL:
            continue
        if is_repeated and codes.groupby(sample).nunique().max() > 1:
            setting = f"{name}=" + column.astype(object).map(str)
            before = frame["params"].astype("string").fillna("") + " " if "params" in frame else ""
            frame = frame.assign(params=(before + setting).str.strip().astype(str))
        elif codes.groupby([cell, frame["replicate"], frame["round"]]).nunique().max() == 1:
            pooled_columns.append(str(name))
    if pooled_columns:
        warnings.warn(
            f"Within a cell, {', '.join(pooled_columns)} varies, and its values are pooled. "
            "If it tells cells apart, put its value in a column named params.",
            stacklevel=5,
        )
    return frame


def number_cells(frame: pd.DataFrame, columns: Sequence[str]) -> tuple[pd.Series, pd.DataFrame]:
    """Each row's cell number, and the cells by number. An empty value is a value like any other."""
    if columns:
        number = frame.groupby(list(columns), dropna=False, observed=True, sort=False).ngroup()
    else:
        number = pd.Series(0, frame.index)
    first = number.drop_duplicates()
    return number, frame.loc[first.index, list(columns)].set_axis(first.to_numpy())
