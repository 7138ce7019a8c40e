"""A process's windows: for each launch shape, stretches under its own policy and under the other.

Both kinds come as rows of `COLUMNS`. A `round` has both arms of one shape, and a `window` may have
rows for several shapes.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from policybench.programs.watch.process import CELL, Process
from policybench.programs.watch.usual import usual_durations

COLUMNS = [*CELL, "window", "round", "is_other", "launches", "time_us", "usual_us", "weight"]
_MOST_OVERLAPS = 0.02  # of a shape's launches, for the durations of the rest to speak for it
_FEWEST_LOOKS, _FEW_UNTRACED = 8, 0.1
_MOST_ROUNDS = 512
_FEWEST_ALIKE = 4


def timed_segments(process: Process) -> pd.DataFrame:
    """By number: each one's `window`, `time_us`, `usual_us` and `weight`, and if it `is_usable`."""
    columns = ["segment", "device", "window", "ends_late", "start_ns", "time_ns"]
    rows = pd.DataFrame(process.log.segments, columns=columns, dtype="int64")
    rows = rows.drop_duplicates("segment", keep=False)  # only a damaged log repeats a number
    launches = process.launches.assign(expected_us=process.expected_us)
    launches["content"] = pd.util.hash_array(launches["subject"].to_numpy())
    how = {"content": "sum", "expected_us": "sum", "weight": "max"}
    rows = rows.join(launches.groupby("segment").agg(how), on="segment", how="inner")
    rows = rows.set_index("segment").sort_index()
    # What counts is how much later it makes the GPU finish all that has been launched.
    done_ns = (rows["start_ns"] + rows["time_ns"]).cummax()
    lag_ns = (done_ns.shift(fill_value=-(2**62)) - rows["start_ns"]).clip(lower=0)
    rows = rows.assign(time_us=(done_ns - rows["start_ns"] - lag_ns) / 1000)
    # A stream that is far behind the others would hide what happens to them.
    is_hidden = lag_ns / 1000 > rows.groupby("window")["time_us"].transform("sum")
    # A pause that fell inside a segment is only noise, but it is better left out where it is rare.
    has_pause = (rows["ends_late"] > 0) & (rows["ends_late"].mean() < 0.5)
    is_usable = ~(is_hidden | has_pause).groupby(rows["window"]).transform("any").astype(bool)
    return rows.assign(usual_us=_usual_us(rows[is_usable]), is_usable=is_usable)


def _usual_us(segments: pd.DataFrame) -> pd.Series:
    """The time of segments with the same launches, or else what their kernels' times suggest."""
    alike = segments.groupby("content")["time_us"]
    terms = np.column_stack([np.ones(len(segments)), segments["expected_us"]])
    fitted = terms @ np.linalg.lstsq(terms, segments["time_us"], rcond=None)[0]
    return alike.transform("mean").where(alike.transform("size") >= _FEWEST_ALIKE, fitted)


def work_us(process: Process, segments: pd.DataFrame) -> float:
    """For how long the GPU worked, or was between kernels that were queued."""
    kernels = process.kernels
    segments = segments[segments["is_usable"]]
    timed_us = kernels["work_us"] @ kernels["weight"] + segments["time_us"] @ segments["weight"]
    # The kernels' durations say what share of the whole was timed.
    covered_us = (
        kernels["time_us"] @ kernels["weight"] + segments["expected_us"] @ segments["weight"]
    )
    whole_us = process.totals["time_us"].sum()
    return float(timed_us * whole_us / covered_us if covered_us else timed_us)


def event_windows(process: Process, segments: pd.DataFrame) -> pd.DataFrame:
    segments = segments[segments["is_usable"]]
    launches = process.launches.join(segments["window"], on="segment", how="inner")
    groups = launches.groupby(["window", "subject", "key", "round", "side"], sort=False)
    rows = groups.size().reset_index(name="launches")
    graphs = rows[rows["key"] < 0].drop(columns="key").merge(process.changed).merge(process.nodes)
    graphs = graphs.assign(
        in_graph=True,
        is_other=graphs["side"] == graphs["changed_side"],
        launches=graphs["launches"] * graphs["nodes"],
    )
    rows = pd.concat([rows[rows["key"] >= 0].assign(in_graph=False, is_other=rows["side"]), graphs])
    times = segments.groupby("window").agg({"time_us": "sum", "usual_us": "sum", "weight": "max"})
    rows = rows.join(times, on="window").sort_values("window", ignore_index=True)
    return rows.assign(round=rows.groupby(["subject", "round"], sort=False).ngroup())[COLUMNS]


def kernel_windows(process: Process, other_policies: Mapping[int, int]) -> pd.DataFrame:
    """For the shapes that overlap nothing, where a kernel's duration is its time in the program.

    `other_policies` has the driver's value of each one's other policy, by key. A window is one
    launch, or in a long run several.
    """
    kernels = process.kernels
    rows = kernels[~kernels["in_graph"] & kernels["key"].isin(other_policies)]
    rows = rows.assign(usual_us=usual_durations(kernels, rows))
    rows = rows[rows["key"].isin(_running_alone(process, rows))].sort_values(["key", "correlation"])
    rows = rows.assign(
        is_other=rows["policy"] == rows["key"].map(other_policies),
        pair=rows.groupby("key").cumcount() // 2,
    )
    pairs = rows.groupby(["key", "pair"])
    is_whole = (pairs["is_other"].transform("nunique") == 2) & ~pairs["overlaps"].transform("any")
    rows = rows[is_whole.astype(bool) & (rows["pair"] > 0)]  # the first meets cold caches
    # Neighbouring pairs are merged, so that each round stands for as many launches.
    by_key = rows.groupby("key")["weight"]
    before = (
        (by_key.cumsum() - rows["weight"]).groupby([rows["key"], rows["pair"]]).transform("min")
    )
    rows = rows.assign(
        round=(before / by_key.transform("sum") * _MOST_ROUNDS + 1e-9).astype(int),
        time_us=rows["time_us"] * rows["weight"],
        usual_us=rows["usual_us"] * rows["weight"],
    )
    rounds = rows.groupby([*CELL, "round", "is_other"], sort=False)
    weight = rounds["weight"].mean()
    sums = rounds[["time_us", "usual_us"]].sum().div(weight, axis=0)
    sums = sums.assign(launches=rounds.size(), weight=weight).reset_index()
    return sums.assign(window=sums.index)[COLUMNS]


def _running_alone(process: Process, kernels: pd.DataFrame) -> pd.Index:
    """If many of a shape's launches could have overlapped, some of those must have been traced."""
    launches = process.launches
    could = launches[launches["may_overlap"]].groupby("key")["is_traced"].agg(["sum", "size"])
    is_many = could["size"] > _FEW_UNTRACED * launches["key"].value_counts().reindex(could.index)
    unseen = could.index[is_many & (could["sum"] < _FEWEST_LOOKS)]
    overlaps = kernels.groupby("key")["overlaps"].mean()
    return overlaps.index[overlaps <= _MOST_OVERLAPS].difference(unseen)
