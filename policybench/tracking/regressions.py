"""Did a series get slower between two sets of samples?"""

import numpy as np
import pandas as pd

from policybench.analysis.changes import fastest_clear_wins
from policybench.analysis.samples import number_cells
from policybench.analysis.statistics.borrowing import variance_pools
from policybench.analysis.statistics.core import VERDICTS, discoveries, verdict_of
from policybench.analysis.statistics.ratios import RATIO, estimate_in, unpaired_ratio
from policybench.analysis.verdicts import judge
from policybench.model.presets import THRESHOLD

STATUSES = ("regressed", "improved", "unchanged", "unclear", "added", "missing")
_STATUS_OF_VERDICT = dict(
    zip(VERDICTS, ("improved", "regressed", "unchanged", "unclear"), strict=True)
)
_FALSE_DISCOVERY_RATE = 0.05


def compare_samples(
    base: pd.DataFrame, new: pd.DataFrame, columns: list[str], threshold: float
) -> pd.DataFrame:
    """A row for each cell and policy of either side. `columns` identify a cell."""
    keys = [*columns, "policy"]
    both = pd.concat([base, new], ignore_index=True)
    series, table = number_cells(both, keys)
    rows = pd.DataFrame({"series": series, "replicate": pd.factorize(both["replicate"])[0]})
    rows["time_us"] = both["time_us"]
    before, after = rows[: len(base)], rows[len(base) :]

    ratios = unpaired_ratio(after, before, variance_pools(table)).reindex(table.index)
    # Among thousands of intervals a few miss by chance. So a change must also stand out from
    # no change at all once the number of series is allowed for.
    is_significant = discoveries(estimate_in(ratios).p_value(), _FALSE_DISCOVERY_RATE)
    status = pd.Series(verdict_of(ratios, threshold, is_significant), table.index)
    status = status.map(_STATUS_OF_VERDICT).where(table.index.isin(after["series"]), "missing")
    return table.assign(
        **ratios[RATIO],
        status=status.where(table.index.isin(before["series"]), "added"),
        base_us=_mean(before),
        new_us=_mean(after),
        detectable=_detectable(ratios, threshold),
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
    for side, own in zip(wins, judged, strict=True):
        best = fastest_clear_wins(own.merge(shared[["cell", "policy"]]), ["cell"]).set_index("cell")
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
