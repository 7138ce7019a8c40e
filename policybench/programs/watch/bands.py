"""Pool the cells of a line into bands: stretches of grids over which a policy does alike.

Each function takes cells in the order of `lines.in_lines`, with their `launches` and their fits.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from policybench.analysis.statistics.change_points import split_at_change_points
from policybench.analysis.statistics.shrinkage import shrink_toward_neighbours
from policybench.programs.watch.pooling import as_ratios, judged, pooled

_SMALLEST_VARIANCE = 1e-8
_LONGEST_BAND = 512  # in cells, which bounds the time that the search takes
_COST_AT_AN_EDGE = 0.25
"""Of a break where the number of waves changes, against one elsewhere."""
_LEAST_EVIDENCE = 0.1
"""Against the band's mean. A grid with less, and with no clear figure, cannot extend the band."""


def with_variances(cells: pd.DataFrame) -> pd.DataFrame:
    """`round_variance` is of one round's change, as a share of the kernel's time."""
    relative = (cells["error"] / cells["base_us"]) ** 2 * cells["rounds"]
    variances = pd.Series(np.nan, cells.index)
    for rows in cells.groupby("line").indices.values():
        degrees = cells["degrees_of_freedom"].to_numpy()[rows]
        variances.iloc[rows] = shrink_toward_neighbours(relative.to_numpy()[rows], degrees)
    return cells.assign(round_variance=variances.clip(lower=_SMALLEST_VARIANCE))


def in_bands(cells: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Each cell's `band`, and that band's `verdict`. A `faster` band is to be a rule.

    It takes each cell's `own_verdict`, and whether its shape `wins_alone`.
    """
    places = _placed(cells)
    searched = places.groupby("band")["searched"].max()
    found = judged(pooled(cells, places["band"]), threshold, searched)
    found = found.loc[places["band"]].set_axis(cells.index)
    is_pooled = places["band"].duplicated(keep=False)
    loses = cells["params"].isin(cells["params"][cells["own_verdict"] == "slower"])
    may_gain = found["is_significant"] & (found["ratio"] < 1) & ~loses
    gains = cells["wins_alone"] | (may_gain & is_pooled & (found["verdict"] == "faster"))
    gains = _extended(cells, gains, may_gain, threshold)
    verdict = found["verdict"].where(is_pooled & ~loses, cells["own_verdict"])
    verdict = verdict.replace("faster", "unclear").mask(gains, "faster")
    # Neighbours that gain make one rule, whether they were found together or apart.
    band = _runs(cells, verdict, places["band"].mask(gains, 0))
    return cells.assign(band=band, verdict=verdict)


def _extended(
    cells: pd.DataFrame, gains: pd.Series, may_gain: pd.Series, threshold: float
) -> pd.Series:
    """A rule takes in the smaller gains beside it, if as a whole it still passes the threshold."""
    runs = _runs(cells, gains | may_gain)
    passes = as_ratios(pooled(cells, runs))["ratio_high"] < 1 - threshold
    return gains | (runs.isin(runs[gains]) & runs.isin(passes.index[passes]))


def _runs(cells: pd.DataFrame, *values: pd.Series) -> pd.Series:
    """A number for each stretch of neighbours that are alike in all those values."""
    differs = np.any([each != each.shift() for each in values], axis=0)
    return (~cells["joins"] | differs).cumsum()


def _placed(cells: pd.DataFrame) -> pd.DataFrame:
    """Each cell's `band`, and how many bands were `searched` for it."""
    starts = np.ones(len(cells), bool)
    searched = np.ones(len(cells))
    for rows in cells.groupby((~cells["joins"]).cumsum()).indices.values():
        if len(rows) > 1 and (stretch := cells.iloc[rows])["round_variance"].notna().all():
            for band in _bands(stretch):
                starts[rows[band[1:]]] = False
            searched[rows] = len(rows) * (len(rows) + 1) / 2
    return pd.DataFrame({"band": starts.cumsum(), "searched": searched}, cells.index)


def _bands(cells: pd.DataFrame) -> Iterator[range]:
    changes = (cells["change_us"] / cells["base_us"]).to_numpy()
    variances = (cells["round_variance"] / cells["rounds"]).to_numpy()
    costs = 2 * math.log(len(cells) + 1) * np.where(cells["edge"], _COST_AT_AN_EDGE, 1)
    costs[cells["key"].duplicated()] = np.inf  # one shape, in a graph and outside it
    for stretch in split_at_change_points(changes, variances, costs, longest=_LONGEST_BAND):
        weights = 1 / variances[stretch]
        level = np.average(changes[stretch], weights=weights)
        counts = (weights >= _LEAST_EVIDENCE * weights.mean()) | (level**2 * weights >= 4)
        informative = np.array(stretch)[counts]
        # Two grids that were seldom launched are interpolated over, but not more.
        for part in np.split(informative, np.flatnonzero(np.diff(informative) > 3) + 1):
            yield range(part[0], part[-1] + 1)
