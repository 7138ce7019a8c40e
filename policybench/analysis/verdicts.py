"""Is a policy faster than the baseline, slower, the same, or is it unclear?"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from policybench.analysis.borrowing import lenders
from policybench.analysis.intervals import paired_ratio, unpaired_ratio
from policybench.analysis.randomized import pooled_noise, with_care
from policybench.analysis.samples import cell_columns, number_cells, validated, without_stalls
from policybench.model import values

VERDICTS = ("faster", "slower", "same", "unclear")
DIFFERENT = ("faster", "slower")
IN_PLACE = {
    "time_us": "kernel_us",
    "baseline_us": "kernel_baseline_us",
    **{name: f"kernel_{name}" for name in ("ratio", "ratio_low", "ratio_high")},
}
"""For a column about a whole graph, the one about the cell's kernel alone."""
ONE_PROCESS = (
    "One replicate only: the intervals cover the noise inside one process, "
    "not the variation between processes."
)


def judge_samples(
    samples: pd.DataFrame, baseline: str, threshold: float, randomized: bool = False
) -> pd.DataFrame:
    """`judge`, for what a user gave."""
    frame = validated(samples)
    if len(frame):
        present = [str(name) for name in frame["policy"].unique()]
        baseline = baseline if baseline in present else values.choice("baseline", baseline, present)
    columns = cell_columns(frame)
    judged = judge(
        frame if randomized else without_stalls(frame, columns),
        columns,
        baseline,
        values.threshold("threshold", threshold),
        randomized,
    )
    if (judged["replicates"] == 1).any():
        warnings.warn(ONE_PROCESS, stacklevel=3)
    return judged


def judge(
    frame: pd.DataFrame,
    columns: list[str],
    baseline: str,
    threshold: float,
    randomized: bool = False,
) -> pd.DataFrame:
    """Each other policy against `baseline`, in valid samples whose cells `columns` identify.

    A kernel that was also timed in place, inside a larger graph, is judged by that time.
    `randomized` is for the launches of a watched program.
    """
    whole = _judge(frame, columns, baseline, threshold, randomized)
    if "kernel_us" not in frame:
        return whole
    own = _judge(in_place(frame), columns, baseline, threshold, randomized)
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
    frame: pd.DataFrame,
    columns: list[str],
    baseline: str,
    threshold: float,
    randomized: bool = False,
) -> pd.DataFrame:
    cell, cells = number_cells(frame, columns)
    policy, names = pd.factorize(frame["policy"], sort=True)
    rows = pd.DataFrame({"replicate": pd.factorize(frame["replicate"])[0]}, frame.index).assign(
        round=pd.factorize(frame["round"])[0], time_us=frame["time_us"], series=cell
    )
    is_baseline = np.asarray(names.astype(str) == baseline)
    base = rows[is_baseline[policy]]
    # A watched program's kernels have little in common, and `with_care` pools what they do have.
    like = lenders(cells).assign(freedom=0) if randomized else lenders(cells)
    parts = [
        _ratios(rows[policy == code], base, like).assign(policy=names[code])
        for code in np.flatnonzero(~is_baseline)
    ] or [_ratios(rows[:0], base, like).assign(policy=pd.Series(dtype=str))]
    ratios = pd.concat(parts).sort_index(kind="stable")

    has_enough = is_real = True
    if randomized:
        ratios, has_enough, is_real = with_care(ratios, pooled_noise(rows.assign(policy=policy)))
    ratios.insert(0, "policy", ratios.pop("policy"))
    ratios.insert(4, "verdict", verdict_of(ratios, threshold, has_enough, is_real))
    identity = cells.loc[ratios.index].reset_index(drop=True)
    return pd.concat([identity, ratios.reset_index(drop=True)], axis=1)


def verdict_of(
    ratios: pd.DataFrame, threshold: float, has_enough: Any = True, is_real: Any = True
) -> Any:
    low, high = ratios["ratio_low"], ratios["ratio_high"]
    tests = [
        has_enough & is_real & (high < 1 - threshold),
        has_enough & is_real & (low > 1 + threshold),
        has_enough & (low >= 1 - threshold) & (high <= 1 + threshold),
    ]
    return np.select(tests, VERDICTS[:3], "unclear")


def _ratios(arm: pd.DataFrame, base: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell of the arm. Without a baseline to go by, its ratio is empty."""
    ratios = paired_ratio(arm, base, like)
    apart = arm[~arm["series"].isin(ratios.index)]
    if len(apart):
        ratios = pd.concat([ratios, unpaired_ratio(apart, base, like)])
    ratios = ratios.reindex(arm["series"].unique()).drop(columns=["p_value", "error", "freedom"])
    return ratios.assign(replicates=ratios["replicates"].fillna(0).astype("int64"))
