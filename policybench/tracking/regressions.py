"""Did a series get slower between two sets of samples?"""

import numpy as np
import pandas as pd

from policybench.analysis.changes import fastest_clear_wins
from policybench.analysis.samples import number_cells
from policybench.analysis.statistics.core import VERDICTS, benjamini_hochberg, verdict_of
from policybench.analysis.statistics.ratios import RATIO, estimate_in, unpaired_ratio
from policybench.analysis.statistics.shrinkage import variance_pools
from policybench.analysis.verdicts import judge, ratios_by_round
from policybench.model.presets import THRESHOLD

STATUSES = ("regressed", "improved", "unchanged", "unclear", "added", "missing")
_STATUS_OF_VERDICT = dict(
    zip(VERDICTS, ("improved", "regressed", "unchanged", "unclear"), strict=True)
)
_FALSE_DISCOVERY_RATE = 0.05
# A process of unchanged code can land in a slow mode of one cell, and take half as long again.
_SLOW_MODE = 0.5
_DEVIATIONS, _FEWEST_CELLS = 4, 4


def compare_samples(
    base: pd.DataFrame, new: pd.DataFrame, columns: list[str], threshold: float, is_paired: bool
) -> pd.DataFrame:
    """A row for each cell and policy of either side. `columns` identify a cell."""
    keys = [*columns, "policy"]
    both = pd.concat([base, new], ignore_index=True)
    series, table = number_cells(both, keys)
    rows = pd.DataFrame({"series": series, "replicate": pd.factorize(both["replicate"])[0]})
    rows = rows.assign(round=pd.factorize(both["round"])[0], time_us=both["time_us"])
    before = rows[: len(base)]
    after = rows[len(base) :]

    estimator = ratios_by_round if is_paired else unpaired_ratio
    ratios = estimator(after, before, variance_pools(table)).reindex(table.index)
    # Among thousands of intervals a few miss by chance. So a change must also stand out from
    # no change at all once the number of series is allowed for.
    is_significant = benjamini_hochberg(estimate_in(ratios).p_value(), _FALSE_DISCOVERY_RATE)
    status = pd.Series(verdict_of(ratios, threshold, is_significant), table.index)
    status = status.map(_STATUS_OF_VERDICT).where(table.index.isin(after["series"]), "missing")
    likely = _likely_slowdowns(before, after, table, threshold)
    if is_paired:  # it is surely slower, and probably by well over the threshold
        is_slower = is_significant & (ratios["ratio"] > 1 + 2 * threshold)
        likely = ratios["ratio"].where(is_slower).fillna(likely)
    return table.assign(
        **ratios[RATIO],
        status=status.where(table.index.isin(before["series"]), "added"),
        base_us=_mean(before),
        new_us=_mean(after),
        detectable=_detectable(ratios, threshold),
        likely_ratio=likely,
    ).reset_index(drop=True)


def winner_changes(
    base: pd.DataFrame, new: pd.DataFrame, columns: list[str], baseline: str
) -> pd.DataFrame:
    """The cells whose best policy changed, with `base_winner` and `new_winner`."""
    cell, cells = number_cells(pd.concat([base, new], ignore_index=True), columns)
    numbered = (base.assign(cell=cell[: len(base)].array), new.assign(cell=cell[len(base) :].array))
    judged = [judge(side, ["cell"], baseline, THRESHOLD) for side in numbered]
    shared = judged[0].merge(judged[1], on=["cell", "policy"], suffixes=("_base", "_new"))
    wins = {side: shared[f"verdict_{side}"] == "faster" for side in ("base", "new")}
    winners = pd.DataFrame(index=shared["cell"].unique())
    for side, of_side in zip(wins, judged, strict=True):
        best = fastest_clear_wins(of_side.merge(shared[["cell", "policy"]]), ["cell"]).set_index(
            "cell"
        )
        winners[f"{side}_winner"] = (
            best["policy"].astype(str).reindex(winners.index).fillna(baseline)
        )
    # A new winner counts only if the two sides' intervals are more than the threshold apart.
    apart = (shared["ratio_low_new"] > shared["ratio_high_base"] + THRESHOLD) | (
        shared["ratio_high_new"] < shared["ratio_low_base"] - THRESHOLD
    )
    moved = winners.index.isin(shared.loc[apart & (wins["base"] | wins["new"]), "cell"])
    changed = winners[moved & (winners["base_winner"] != winners["new_winner"])]
    return cells.join(changed, how="inner").reset_index(drop=True)


def _likely_slowdowns(
    base: pd.DataFrame, new: pd.DataFrame, series: pd.DataFrame, threshold: float
) -> pd.Series:
    """For a series that is likely to be slower, the new time over that of the base's quick quarter.

    Slow processes on either side widen the interval until it says nothing. But unchanged code
    scatters alike on both sides, so the steadier side shows how large a difference chance can give.
    """
    old, now = _log_process_means(base).align(_log_process_means(new), join="inner", axis=0)
    change = now["mean"] - old["lower_quartile"]
    scatter = np.fmin(old["deviation"], now["deviation"]).fillna(0)
    scatter = scatter.clip(lower=scatter.median())  # among thousands, some are steady by chance
    excess = change - _DEVIATIONS * scatter - np.log1p(threshold)
    stands_out = excess > _SLOW_MODE / np.minimum(old["processes"], now["processes"])

    # Slow modes do not strike most of a kernel's cells at once.
    cells = series.loc[excess.index].drop(columns="policy")
    kernel, _ = number_cells(cells, [name for name in ("gpu", "kernel") if name in cells])
    cell_count = number_cells(cells, list(cells))[0].groupby(kernel).transform("nunique")
    is_general = (excess.groupby(kernel).transform("median") > 0) & (cell_count >= _FEWEST_CELLS)
    return np.exp(change).where(stands_out | (is_general & (excess > 0)))


def _log_process_means(rows: pd.DataFrame) -> pd.DataFrame:
    processes = rows.groupby(["series", "replicate"])["time_us"].agg(["mean", "sem"])
    logs = np.log(processes["mean"]).groupby("series")
    of_rounds = np.sqrt(((processes["sem"] / processes["mean"]) ** 2).groupby("series").mean())
    return pd.DataFrame(
        {
            "mean": np.log(processes["mean"].groupby("series").mean()),
            "lower_quartile": logs.quantile(0.25),
            "deviation": np.fmax(logs.std(), of_rounds),
            "processes": logs.size(),
        }
    )


def _detectable(ratios: pd.DataFrame, threshold: float) -> pd.Series:
    """The least slowdown that would have been called a regression, were it the only one."""
    estimate = estimate_in(ratios)
    stands_out = np.exp(estimate.margin(comparisons=max(1, estimate.p_value().count())))
    return np.maximum(stands_out, (1 + threshold) * ratios["ratio"] / ratios["ratio_low"]) - 1


def detectable_in_most(table: pd.DataFrame) -> float:
    """The slowdown that 95% of the series would have shown. NaN if none has an interval."""
    return float(table["detectable"].quantile(0.95, interpolation="higher"))


def _mean(rows: pd.DataFrame) -> pd.Series:
    return rows.groupby(["series", "replicate"])["time_us"].mean().groupby("series").mean()
