"""A run at a glance: a row for each cell and policy, and several GPUs side by side."""

from collections.abc import Sequence

import pandas as pd

from policybench.analysis.statistics.core import Estimate
from policybench.analysis.verdicts import IN_PLACE
from policybench.model.axes import CELL_COLUMNS

_RESULT = [
    "time_us",
    "time_low_us",
    "time_high_us",
    "throughput",
    "unit",
    "ratio",
    "ratio_low",
    "ratio_high",
    "verdict",
]
_COLUMNS = [
    *("cell", "gpu", *CELL_COLUMNS, "blocks", "occupancy", "policy", "baseline"),
    *(*_RESULT, "baseline_us", "replicates", "status", "reason"),
]


def summarize(
    cells: pd.DataFrame,
    judged: pd.DataFrame,
    means: pd.DataFrame,
    arms: Sequence[str],
    baseline: str,
) -> pd.DataFrame:
    """A row for every planned cell and arm. A row with no times has an empty verdict."""
    keys = ["cell", "policy"]
    mean = Estimate(means["time_us"], means["error_us"], means["replicates"] - 1)
    means = means.astype({"policy": str}).assign(margin=mean.margin())
    baseline_rows = means.loc[means["policy"] == baseline, [*keys, "time_us", "replicates"]]
    baseline_rows = baseline_rows.assign(baseline_us=baseline_rows["time_us"], verdict="baseline")
    in_place = [column for column in IN_PLACE if column in judged]
    for part in ("kernel", "graph") if in_place else ():
        time_us = baseline_rows["cell"].map(judged.groupby("cell")[f"{part}_baseline_us"].first())
        baseline_rows = baseline_rows.assign(
            **{f"{part}_us": time_us, f"{part}_baseline_us": time_us}
        )
    results = pd.concat([judged, baseline_rows]).astype({"policy": str, "replicates": "Int64"})
    table = cells.merge(pd.DataFrame({"policy": arms}), how="cross").merge(results, "left", keys)
    margin = table[keys].merge(means, "left", keys)["margin"]
    return table.assign(
        baseline=baseline,
        time_low_us=(table["time_us"] - margin).clip(lower=0),
        time_high_us=table["time_us"] + margin,
        throughput=table["work"] / table["time_us"] / 1000,
        verdict=table["verdict"].fillna("").astype(str),
    )[[*_COLUMNS, *in_place]]


def with_bandwidth_share(rows: pd.DataFrame, peak_gbps: float | None) -> pd.DataFrame:
    """It is over 1 where the data comes from a cache."""
    in_gbps = rows["throughput"].where(rows["unit"] == "GB/s")
    return rows.assign(bandwidth_share=in_gbps / (peak_gbps or float("nan")))


def without_baseline(summary: pd.DataFrame) -> pd.DataFrame:
    return summary[summary["policy"] != summary["baseline"]]


def side_by_side(verdicts: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell and policy; `ratio` and `verdict` each get a column for every GPU."""
    keys = [*CELL_COLUMNS, "policy", "baseline"]
    row = verdicts.groupby(keys, dropna=False, sort=False).ngroup()
    wide = verdicts.assign(row=row).pivot(index="row", columns="gpu", values=["ratio", "verdict"])
    wide = wide.reindex(
        columns=pd.MultiIndex.from_product([["ratio", "verdict"], verdicts["gpu"].unique()])
    )
    index = pd.MultiIndex.from_frame(verdicts.loc[~row.duplicated(), keys])
    return wide.infer_objects().set_axis(index)
