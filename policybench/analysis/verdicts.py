"""Is a policy faster than the baseline, slower, the same, or is it unclear?"""

import numpy as np
import pandas as pd

from policybench.analysis.samples import cell_columns, number_cells, validated
from policybench.analysis.statistics.core import STALL, stalls, verdict_of
from policybench.analysis.statistics.ratios import RATIO, paired_ratio, unpaired_ratio
from policybench.analysis.statistics.shrinkage import variance_pools
from policybench.model import values

_FIGURES = {"time_us": "us", "baseline_us": "baseline_us", **{name: name for name in RATIO}}
IN_PLACE = [f"{part}_{name}" for part in ("kernel", "graph") for name in _FIGURES.values()]
"""Where a kernel was timed inside a graph: its own figures, and those of the whole graph."""
ONE_PROCESS = "One replicate only: the intervals cover just that one process."


JUDGED = ["policy", *RATIO, "verdict", "time_us", "baseline_us", "replicates"]


def judge_samples(samples: pd.DataFrame, baseline: str, threshold: float) -> pd.DataFrame:
    """`judge`, for a table that a user gave."""
    frame = validated(samples)
    columns = cell_columns(frame)
    baseline = baseline_among(frame["policy"], baseline)
    return judge(without_stalls(frame, columns), columns, baseline, threshold)


def without_stalls(samples: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """`columns` identify a cell."""
    times = samples[[column for column in ("time_us", "kernel_us") if column in samples]]
    keys = [samples[name] for name in (*columns, "policy")]
    series = times.groupby(keys, dropna=False, observed=True, sort=False)
    numbers = series.ngroup().to_numpy()
    is_stall = np.zeros(len(samples), bool)
    is_suspect = (series.max() > STALL * series.min()).any(axis=1).to_numpy()
    for number in np.flatnonzero(is_suspect):  # few are, and a median of each would be slow
        rows = np.flatnonzero(numbers == number)
        is_stall[rows] = stalls(times.iloc[rows].to_numpy())
    return samples[~is_stall] if is_stall.any() else samples


def baseline_among(policies: pd.Series, spelling: str) -> str:
    present = [str(name) for name in policies.unique()]
    return values.choice("baseline", spelling, present) if present else spelling


def judge(frame: pd.DataFrame, columns: list[str], baseline: str, threshold: float) -> pd.DataFrame:
    """Each other policy against `baseline`, in valid samples whose cells `columns` identify.

    A kernel that was also timed in place, inside a larger graph, is judged by that time.
    """
    whole = _judge(frame, columns, baseline, threshold)
    if "kernel_us" not in frame:
        return whole
    alone = _judge(in_place(frame), columns, baseline, threshold)
    # A kernel that gains at the cost of what runs beside it, or the reverse, proves nothing.
    costs_the_graph = (alone["verdict"] == "faster") & (whole["ratio_low"] > 1)
    helps_the_graph = (alone["verdict"] == "slower") & (whole["ratio_high"] < 1)
    return alone.assign(
        verdict=alone["verdict"].mask(costs_the_graph | helps_the_graph, "unclear"),
        **{f"kernel_{name}": alone[column] for column, name in _FIGURES.items()},
        **{f"graph_{name}": whole[column] for column, name in _FIGURES.items()},
    )


def in_place(samples: pd.DataFrame) -> pd.DataFrame:
    """With each kernel's own time as `time_us`."""
    if "kernel_us" not in samples:
        return samples
    return samples.assign(time_us=samples["kernel_us"].fillna(samples["time_us"]))


def _judge(
    frame: pd.DataFrame, columns: list[str], baseline: str, threshold: float
) -> pd.DataFrame:
    cell, cells = number_cells(frame, columns)
    policy, names = pd.factorize(frame["policy"], sort=True)
    rows = pd.DataFrame({"replicate": pd.factorize(frame["replicate"])[0]}, frame.index).assign(
        round=pd.factorize(frame["round"])[0], time_us=frame["time_us"], series=cell
    )
    is_baseline = np.asarray(names.astype(str) == baseline)
    base = rows[is_baseline[policy]]
    kernels = frame.loc[~cell.duplicated(), frame.columns.intersection(["gpu", "kernel"])]
    pools = variance_pools(cells.assign(**kernels.set_axis(cells.index)))
    parts = [
        ratios_by_round(rows[policy == code], base, pools).assign(policy=names[code])
        for code in np.flatnonzero(~is_baseline)
    ] or [ratios_by_round(rows[:0], base, pools).assign(policy=pd.Series(dtype=str))]
    ratios = pd.concat(parts).sort_index(kind="stable")
    judged = ratios.assign(verdict=verdict_of(ratios, threshold))[JUDGED]
    identity = cells.loc[ratios.index].reset_index(drop=True)
    return pd.concat([identity, judged.reset_index(drop=True)], axis=1)


def ratios_by_round(arm: pd.DataFrame, base: pd.DataFrame, pools: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell of the arm. Without a baseline to go by, its ratio is empty."""
    ratios = paired_ratio(arm, base, pools)
    apart = arm[~arm["series"].isin(ratios.index)]
    if len(apart):
        ratios = pd.concat([ratios, unpaired_ratio(apart, base, pools)])
    ratios = ratios.reindex(arm["series"].unique())
    return ratios.assign(replicates=ratios["replicates"].fillna(0).astype("int64"))
