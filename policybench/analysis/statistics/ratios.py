"""Estimators of a ratio of mean times, one for each way in which the two sides can be measured.

Every process has its own offset, so the process is the unit of replication: the intervals rest
on each process's mean, however many rounds went into it. Samples have the columns `series` (what
is compared), `replicate`, `round` and `time_us`.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtri

from policybench.analysis.statistics.core import Estimate
from policybench.analysis.statistics.shrinkage import expected_variance, shrink_variances
from policybench.model.policies import POLICIES

RATIO = ["ratio", "ratio_low", "ratio_high"]
_PROCESS = ["series", "replicate"]
_ENOUGH_PROCESSES = 5


def mean_times(samples: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Each series' mean over processes, and its standard error."""
    processes = samples.groupby([*keys, "replicate"], observed=True)["time_us"].mean()
    series = processes.groupby(list(keys), observed=True).agg(["mean", "std", "size"])
    mean = Estimate.of_mean(series["mean"], series["std"], series["size"])
    return pd.DataFrame(
        {"time_us": mean.value, "error_us": mean.error, "replicates": series["size"]}
    )


def paired_ratio(arm: pd.DataFrame, base: pd.DataFrame, pools: pd.DataFrame) -> pd.DataFrame:
    """The ratio of two sides that took turns in the same rounds, such as a cell's arms.

    The baseline may go on after an arm has stopped. Those rounds count for its time, and not for
    the ratio.
    """
    rounds = _side_by_side(arm, base, [*_PROCESS, "round"])
    shared = rounds.index.to_frame(index=False).groupby(_PROCESS)["round"]
    is_later = base["round"] > base.join(shared.max().rename("last"), on=_PROCESS)["last"]
    processes = _side_by_side(arm, base[~is_later], _PROCESS)
    residuals = _residual(rounds, processes.groupby("series").mean()).groupby(_PROCESS)
    ratios = paired_ratio_of_processes(
        processes.assign(variance=residuals.var(), rounds=residuals.size()), pools
    )
    whole = base.groupby(_PROCESS)["time_us"].mean().reindex(processes.index)
    return ratios.assign(baseline_us=whole.groupby("series").mean())


def paired_ratio_of_processes(processes: pd.DataFrame, pools: pd.DataFrame) -> pd.DataFrame:
    """The paired ratio, from each process's `arm` and `base` means, `rounds` and `variance`.

    A series with fewer than five processes borrows the degrees of freedom that it lacks.
    """
    by_series = processes[["arm", "base"]].groupby("series")
    mean = by_series.mean()
    replicates = by_series.size()
    between = _residual(processes, mean).groupby("series").var() / replicates
    variance_of_means = processes["variance"] / processes["rounds"]
    within = variance_of_means.groupby("series").sum(min_count=1) / replicates**2
    # A few process means can agree by chance, so the variance is at least that of their rounds.
    variance = np.fmax(between, within)
    rounds = processes["rounds"].groupby("series").sum(min_count=1)
    degrees = (replicates - 1).where(replicates > 1, rounds - 1)
    borrowed = pools["degrees_of_freedom"].reindex(mean.index)
    borrowed = borrowed.clip(upper=_ENOUGH_PROCESSES - replicates)
    borrows = (replicates > 1) & (borrowed > 0)
    if borrows.any():
        expected = expected_variance(between * replicates, within * replicates, pools["pool"])
        variance = variance.mask(
            borrows, shrink_variances(variance, degrees, expected / replicates, borrowed)
        )
        degrees = degrees.mask(borrows, degrees + borrowed)
    return _ratio_table(mean["arm"], mean["base"], variance, degrees, replicates)


def unpaired_ratio(arm: pd.DataFrame, base: pd.DataFrame, pools: pd.DataFrame) -> pd.DataFrame:
    """Welch's estimate, for sides that ran in separate processes, as the runs of `compare` do.

    A side with one process is taken to vary like the other. With one on each there is no interval.
    """
    sides = ours, theirs = _process_statistics(arm).align(
        _process_statistics(base), join="inner", axis=0
    )
    own_degrees = ours["size"] + theirs["size"] - 2
    pooled = sum((s["size"] - 1) * s["variance"].fillna(0) for s in sides) / own_degrees
    expected = expected_variance(pooled, (ours["within"] + theirs["within"]) / 2, pools["pool"])
    borrowed = pools["degrees_of_freedom"].reindex(ours.index)

    def variance_of_mean(side: pd.DataFrame) -> pd.Series:
        known = shrink_variances(side["variance"], side["size"] - 1, expected, borrowed / 2)
        return (
            known.fillna(shrink_variances(pooled, own_degrees, expected, borrowed)) / side["size"]
        )

    a, b = map(variance_of_mean, sides)
    welch = (a + b) ** 2 / (
        a**2 / (ours["size"] - 1 + borrowed / 2) + b**2 / (theirs["size"] - 1 + borrowed / 2)
    )
    replicates = np.minimum(ours["size"], theirs["size"])
    degrees = welch.where((replicates > 1) & (a + b > 0), own_degrees + borrowed)
    return _ratio_table(ours["mean"], theirs["mean"], a + b, degrees, replicates)


def ratio_to_leader(samples: pd.DataFrame, leaders: pd.Series) -> pd.DataFrame:
    """The ratio of each series to its group's quickest, for series timed at different moments.

    `leaders` maps each series to the quickest of its group. The quickest of many is partly luck,
    so the interval allows for every pair in the group. A few processes can agree by luck too, so
    no error counts as less than is usual in the group.
    """
    spread = _process_statistics(samples).reindex(leaders.index)
    rounds = samples.groupby("series")["time_us"].agg(["sem", "size"]).reindex(leaders.index)
    variance = (spread["variance"] / spread["size"]).fillna((rounds["sem"] / spread["mean"]) ** 2)
    degrees = (spread["size"] - 1).where(spread["size"] > 1, rounds["size"] - 1).astype(float)
    # The median of estimates from few processes lies well under their mean.
    typical = variance * degrees / chdtri(degrees, 0.5)
    variance = np.fmax(variance, typical.groupby(leaders).transform("median"))
    # The policies of a cell share their processes, so together they count once.
    shared_degrees = degrees.groupby(leaders).transform("sum") / len(POLICIES)
    estimate = Estimate(
        np.log(spread["mean"] / leaders.map(spread["mean"])),
        np.sqrt(variance + leaders.map(variance)),
        np.maximum(shared_degrees, degrees),
    )
    size = leaders.map(leaders.value_counts())
    return pd.DataFrame(estimate.as_ratio(np.maximum(size * (size - 1) / 2, 1)))


def estimate_in(ratios: pd.DataFrame) -> Estimate:
    """The `Estimate` behind a table from the paired or the unpaired estimator."""
    return Estimate(np.log(ratios["ratio"]), ratios["error"], ratios["degrees_of_freedom"])


def _process_statistics(samples: pd.DataFrame) -> pd.DataFrame:
    """The mean of the process means, their number, and their variance relative to the mean."""
    processes = samples.groupby(_PROCESS)["time_us"].agg(["mean", "sem"])
    spread = processes["mean"].groupby("series").agg(["mean", "var", "size"])
    within = (processes["sem"] ** 2).groupby("series").mean().fillna(0)
    scale = spread["mean"] ** 2
    return spread.assign(variance=np.maximum(spread["var"], within) / scale, within=within / scale)


def _side_by_side(arm: pd.DataFrame, base: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    means = [frame.groupby(keys)["time_us"].mean() for frame in (arm, base)]
    return means[0].to_frame("arm").join(means[1].rename("base"), how="inner")


def _residual(pairs: pd.DataFrame, mean: pd.DataFrame) -> pd.Series:
    """To first order, what each pair adds to the logarithm of its series' ratio."""
    scale = mean.reindex(pairs.index.get_level_values("series")).to_numpy()
    return pairs["arm"] / scale[:, 0] - pairs["base"] / scale[:, 1]


def _ratio_table(
    arm_us: pd.Series,
    base_us: pd.Series,
    log_variance: pd.Series,
    degrees_of_freedom: pd.Series,
    replicates: pd.Series,
) -> pd.DataFrame:
    estimate = Estimate(np.log(arm_us / base_us), np.sqrt(log_variance), degrees_of_freedom)
    return pd.DataFrame(
        {
            **estimate.as_ratio(),
            "time_us": arm_us,
            "baseline_us": base_us,
            "replicates": replicates,
            "error": estimate.error,
            "degrees_of_freedom": degrees_of_freedom.astype("float64"),
        }
    )
