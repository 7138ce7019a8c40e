"""Estimate a series' variance with the help of similar series, when it has few processes.

Two or three processes give a poor estimate alone. So a series borrows an expected variance: the
scatter of its own rounds, plus the variance between processes in the other cells of its kernel.
"""

import numpy as np
import pandas as pd

from policybench.analysis.statistics.core import Numbers

_FEWEST_CELLS = 4
# With more degrees of freedom, cells whose processes fall into two modes raise false alarms.
_MOST_BORROWED_DEGREES = 3
_OUTLIER_QUANTILE = 0.95
_NEIGHBOURS, _NEIGHBOURS_DEGREES = 9, 6


def variance_pools(cells: pd.DataFrame) -> pd.DataFrame:
    """For each row of a table of cells, its `pool` and the `degrees_of_freedom` that it may borrow.

    A kernel with too few cells has no pool of its own (-1), and borrows from all.
    """
    kind = cells.reindex(columns=["gpu", "kernel"])
    pool = kind.groupby(["gpu", "kernel"], dropna=False, observed=True).ngroup()
    # The policies of a cell are timed in the same processes, so they count as one observation.
    is_first = ~cells.drop(columns="policy", errors="ignore").assign(pool=pool).duplicated()
    pool = pool.where(is_first.groupby(pool).transform("sum") >= _FEWEST_CELLS, -1)
    degrees = min(_MOST_BORROWED_DEGREES, is_first.sum() - 1)
    return pd.DataFrame({"pool": pool, "degrees_of_freedom": degrees})


def no_pools(series: pd.Index) -> pd.DataFrame:
    """Pools that lend nothing, for series that are too unlike each other to borrow."""
    return pd.DataFrame({"pool": -1, "degrees_of_freedom": 0}, series)


def expected_variance(between: pd.Series, within: pd.Series, pool: pd.Series) -> pd.Series:
    """The variance to expect of each series' process means, going by its pool.

    `between` is the variance of the process means, and `within` the part of it that rounds explain.
    """
    within = within.fillna(0)
    excess = (between - within).clip(lower=0)
    pool = pool.reindex(between.index)
    # One very noisy series must not widen the intervals of all the others.
    clipped = excess.clip(upper=excess.groupby(pool).transform("quantile", _OUTLIER_QUANTILE))
    overall = excess.clip(upper=excess.quantile(_OUTLIER_QUANTILE)).mean()
    return within + clipped.groupby(pool).transform("mean").where(pool >= 0, overall)


def shrink_variances(
    variance: Numbers, degrees: Numbers, expected: Numbers, borrowed_degrees: Numbers
) -> Numbers:
    """Each variance, drawn toward what is expected of it."""
    weighted = degrees * variance + borrowed_degrees * np.nan_to_num(expected)
    return weighted / (degrees + borrowed_degrees)


def shrink_toward_neighbours(variances: Numbers, degrees_of_freedom: Numbers) -> Numbers:
    """For series that lie in a row, such as along a grid, and so are most like those nearby."""
    degrees = np.where(np.isnan(variances), 0, degrees_of_freedom)
    if not degrees.any():
        return np.full(len(variances), np.nan)

    def around(values: Numbers) -> Numbers:
        sums = np.convolve(values, np.ones(_NEIGHBOURS))
        return sums[_NEIGHBOURS // 2 :][: len(values)] + values.mean() / _NEIGHBOURS

    variances = np.nan_to_num(variances)
    nearby = around(variances * degrees) / around(degrees)
    return shrink_variances(variances, degrees, nearby, _NEIGHBOURS_DEGREES)
