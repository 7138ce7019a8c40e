"""Is a policy faster than the baseline, slower, the same, or is it unclear?"""

import numpy as np
import pandas as pd

from policybench.analysis.samples import cell_columns, number_cells, validated
from policybench.analysis.statistics.designs import ROUNDS, Design
from policybench.analysis.statistics.ratios import RATIO, paired_ratio, unpaired_ratio
from policybench.model import values

IN_PLACE = {
    "time_us": "kernel_us",
    "baseline_us": "kernel_baseline_us",
    **{name: f"kernel_{name}" for name in ("ratio", "ratio_low", "ratio_high")},
}
"""For a column about a whole graph, the one about the cell's kernel alone."""
ONE_PROCESS = "One replicate only: the intervals cover just that one process."


JUDGED = ["policy", *RATIO, "verdict", "time_us", "baseline_us", "replicates"]


def judge_samples(samples: pd.DataFrame, baseline: str, threshold: float) -> pd.DataFrame:
    """`judge`, for a table that a user gave."""
    frame = validated(samples)
    columns, baseline = cell_columns(frame), baseline_among(frame["policy"], baseline)
    return judge(ROUNDS.without_stalls(frame, columns), columns, baseline, threshold)


def baseline_among(policies: pd.Series, spelling: str) -> str:
    present = [str(name) for name in policies.unique()]
    return values.choice("baseline", spelling, present) if present else spelling


def judge(
    frame: pd.DataFrame,
    columns: list[str],
    baseline: str,
    threshold: float,
    design: Design = ROUNDS,
) -> pd.DataFrame:
    """Each other policy against `baseline`, in valid samples whose cells `columns` identify.

    A kernel that was also timed in place, inside a larger graph, is judged by that time.
    """
    whole = _judge(frame, columns, baseline, threshold, design)
    if "kernel_us" not in frame:
        return whole
    own = _judge(in_place(frame), columns, baseline, threshold, design)
    # A kernel that gains at the cost of what runs beside it, or the reverse, proves nothing.
    contradicted = ((own["verdict"] == "faster") & (whole["ratio_low"] > 1)) | (
        (own["verdict"] == "slower") & (whole["ratio_high"] < 1)
    )
    return whole.assign(
        verdict=own["verdict"].mask(contradicted, "unclear"),
        **{column: own[name] for name, column in IN_PLACE.items()},
    )


def in_place(samples: pd.DataFrame) -> pd.DataFrame:
    """With each kernel's own time as `time_us`."""
    if "kernel_us" not in samples:
        return samples
    return samples.assign(time_us=samples["kernel_us"].fillna(samples["time_us"]))


def as_judged(rows: pd.DataFrame) -> pd.DataFrame:
    """With the times and ratios that the verdicts rest on: each kernel's own, where it has them."""
    if "kernel_ratio" not in rows:
        return rows
    return rows.assign(**{name: rows[own].fillna(rows[name]) for name, own in IN_PLACE.items()})


def _judge(
    frame: pd.DataFrame, columns: list[str], baseline: str, threshold: float, design: Design
) -> pd.DataFrame:
    cell, cells = number_cells(frame, columns)
    policy, names = pd.factorize(frame["policy"], sort=True)
    rows = pd.DataFrame({"replicate": pd.factorize(frame["replicate"])[0]}, frame.index).assign(
        round=pd.factorize(frame["round"])[0], time_us=frame["time_us"], series=cell
    )
    is_baseline = np.asarray(names.astype(str) == baseline)
    base = rows[is_baseline[policy]]
    kernels = frame.loc[~cell.duplicated(), frame.columns.intersection(["gpu", "kernel"])]
    pools = design.pools(cells.assign(**kernels.set_axis(cells.index)))
    parts = [
        _ratios(rows[policy == code], base, pools).assign(policy=names[code])
        for code in np.flatnonzero(~is_baseline)
    ] or [_ratios(rows[:0], base, pools).assign(policy=pd.Series(dtype=str))]
    ratios = pd.concat(parts).sort_index(kind="stable")
    judged = design.judged(ratios, rows.assign(policy=policy), threshold)[JUDGED]
    identity = cells.loc[ratios.index].reset_index(drop=True)
    return pd.concat([identity, judged.reset_index(drop=True)], axis=1)


def _ratios(arm: pd.DataFrame, base: pd.DataFrame, pools: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell of the arm. Without a baseline to go by, its ratio is empty."""
    ratios = paired_ratio(arm, base, pools)
    apart = arm[~arm["series"].isin(ratios.index)]
    if len(apart):
        ratios = pd.concat([ratios, unpaired_ratio(apart, base, pools)])
    ratios = ratios.reindex(arm["series"].unique())
    return ratios.assign(replicates=ratios["replicates"].fillna(0).astype("int64"))
