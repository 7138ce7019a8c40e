"""Which launch is best under each set of conditions, and which launches tie with it."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from policybench.analysis.statistics.core import verdict_of
from policybench.analysis.statistics.ratios import RATIO
from policybench.analysis.worst_case import worst_ratios
from policybench.model.axes import CELL_COLUMNS, CHOICES

IDENTITY = ["cell", "gpu", *CELL_COLUMNS]
SERIES = ["cell", "policy"]
_LAUNCH = ["kernel", "params", *CHOICES]
Estimator = Callable[[pd.DataFrame, pd.Series], pd.DataFrame]
"""Takes samples and a map from series to series, and gives the ratio of each pair."""


def ranked(
    candidates: pd.DataFrame, samples: pd.DataFrame, estimator: Estimator, threshold: float
) -> pd.DataFrame:
    """Each candidate, with its ratio to the `winner` of its `group` and the verdict on that.

    `candidates` are rows of a summary, with their `group`, their `work`, and whether they
    `may_win`. They are ranked by time for each unit of work.
    """
    cost = (candidates["time_us"] / candidates["work"])[candidates["may_win"]]
    winners = cost.groupby(candidates["group"]).idxmin()
    others = candidates["group"].map(winners)
    return candidates.assign(
        **compared(candidates, others, samples, estimator, threshold),
        winner=candidates.index == others,
        loses_in_cell=_loses_in_cell(candidates),
    )


def compared(
    candidates: pd.DataFrame,
    others: pd.Series,
    samples: pd.DataFrame,
    estimator: Estimator,
    threshold: float,
) -> pd.DataFrame:
    """The ratio and verdict of each candidate against the one that `others` maps it to."""
    costs = samples[[*SERIES, "replicate", "round", "time_us"]].astype({"policy": str})
    costs = costs.merge(candidates[[*SERIES, "work"]].reset_index(names="series"))
    ratios = estimator(costs.assign(time_us=costs["time_us"] / costs["work"]), others)[RATIO]
    return ratios.assign(verdict=verdict_of(ratios, threshold))


def ties(ranking: pd.DataFrame) -> pd.DataFrame:
    """The winners, and the candidates that are not clearly slower than their winner."""
    return ranking[(ranking["verdict"] != "slower") & ~ranking["loses_in_cell"]]


def failed_somewhere(cells: pd.DataFrame) -> pd.Series:
    """For each cell, whether its launch failed under any conditions. A policy may be the cause."""
    launch = [cells[column] for column in _LAUNCH]
    return (cells["status"] == "failed").groupby(launch, dropna=False).transform("any").astype(bool)


def worst_cases(rows: pd.DataFrame, cells: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """For each launch and policy, the cell in which it does worst against the best policy there.

    `worst` is that ratio. A policy is `safe` if its whole interval is within the threshold under
    all the `conditions` that were measured, and the launch failed under none.
    """
    ratios = rows["time_us"] / rows.groupby("cell")["time_us"].transform("min")
    launch = rows.groupby([*_LAUNCH, "policy"], dropna=False, sort=False)
    launch = launch.ngroup()
    worst = worst_ratios(ratios.to_numpy(float), launch.to_numpy())
    high = worst_ratios(_highest_over_a_rival(rows).to_numpy(float), launch.to_numpy())
    table = rows[[*IDENTITY, "policy"]].assign(
        conditions=launch.map(launch.value_counts()),
        worst=worst,
        worst_high=high,
        safe=(high <= 1 + threshold) & ~rows["cell"].isin(cells["cell"][failed_somewhere(cells)]),
    )
    return table.loc[launch[ratios == worst].drop_duplicates().sort_values().index].reset_index(
        drop=True
    )


def _highest_over_a_rival(rows: pd.DataFrame) -> pd.Series:
    """For each row, the highest end of an interval against another policy of its cell."""
    is_baseline = rows["verdict"] == "baseline"
    ratios, highs = (rows[end].mask(is_baseline, 1) for end in ("ratio", "ratio_high"))
    reach = np.log(highs / ratios).fillna(np.inf)
    sides = pd.DataFrame({"cell": rows["cell"], "row": rows.index, "ratio": ratios, "reach": reach})
    pairs = sides.merge(sides, on="cell").query("row_x != row_y")
    ends = (
        pairs["ratio_x"] / pairs["ratio_y"] * np.exp(np.hypot(pairs["reach_x"], pairs["reach_y"]))
    )
    return ends.groupby(pairs["row_x"]).max().reindex(rows.index).fillna(1).clip(lower=1)


def _loses_in_cell(rows: pd.DataFrame) -> pd.Series:
    """Whether each row loses to another policy of its own cell.

    A cell's policies were timed in the same rounds, so this is the most precise comparison.
    """
    has_faster = (rows["verdict"] == "faster").groupby(rows["cell"]).transform("any").astype(bool)
    return (rows["verdict"] == "slower") | (has_faster & rows["verdict"].isin(["baseline", "same"]))
