"""From the fits of a watched program's cells to ratios and verdicts, apart or pooled.

A fit is a row as `WindowFits` gives it: the `change_us` of one launch, with its `error` and
`degrees_of_freedom`, its usual time `base_us`, and the `rounds` and `pairs` behind it.
"""

import numpy as np
import pandas as pd

from policybench.analysis.statistics.core import Estimate, Numbers, benjamini_hochberg, verdict_of
from policybench.analysis.statistics.ratios import RATIO

FEWEST_ROUNDS = 6
_FALSE_DISCOVERY_RATE = 0.02
_LOWEST_RATIO = 0.01


def as_ratios(fits: pd.DataFrame, inverted: bool = False) -> pd.DataFrame:
    change = _change(fits)
    base_us = fits["base_us"]
    ends = (change.value, change.value - change.margin(), change.value + change.margin())
    ratios = [(1 + end / base_us).clip(lower=_LOWEST_RATIO) for end in ends]
    if inverted:
        base_us = base_us * ratios[0]
        ratios = [1 / ratios[i] for i in (0, 2, 1)]
    table = pd.DataFrame(dict(zip(RATIO, ratios, strict=True)))
    return table.assign(time_us=base_us * table["ratio"], baseline_us=base_us)


def judged(fits: pd.DataFrame, threshold: float, searched: Numbers = 1) -> pd.DataFrame:
    """Each must stand out among all the fits, and among those `searched` to find it."""
    table = as_ratios(fits)
    # However alike their differences are, a few tosses of a coin can all fall one way.
    p_values = np.maximum(_change(fits).p_value(), 2.0 ** (1 - fits["pairs"])) * searched
    has_enough = fits["rounds"] >= FEWEST_ROUNDS
    is_significant = benjamini_hochberg(p_values.where(has_enough), _FALSE_DISCOVERY_RATE)
    verdicts = np.where(has_enough, verdict_of(table, threshold, is_significant), "unclear")
    return table.assign(verdict=verdicts, is_significant=is_significant)


def pooled(cells: pd.DataFrame, bands: pd.Series) -> pd.DataFrame:
    """A fit for each band, in which a cell counts by its `launches`.

    A cell of one round has no error of its own, and goes by its `round_variance`.
    """
    error = cells["error"].fillna(
        cells["base_us"] * np.sqrt(cells["round_variance"] / cells["rounds"])
    )
    launches = cells["launches"].where(cells["change_us"].notna() & error.notna(), 0)
    variance = (launches * error) ** 2
    terms = {
        "launches": launches,
        "change_us": launches * cells["change_us"],
        "base_us": launches * cells["base_us"],
        "variance": variance,
        "spread": variance**2 / cells["degrees_of_freedom"].fillna(1),
        "rounds": cells["rounds"],
        "pairs": cells["pairs"],
    }
    sums = pd.DataFrame(terms).groupby(bands).sum()
    return sums[["rounds", "pairs"]].assign(
        change_us=sums["change_us"] / sums["launches"],
        base_us=sums["base_us"] / sums["launches"],
        error=np.sqrt(sums["variance"]) / sums["launches"],
        degrees_of_freedom=(sums["variance"] ** 2 / sums["spread"]).fillna(1),  # Satterthwaite's
        launches=cells["launches"].groupby(bands).sum(),
    )


def _change(fits: pd.DataFrame) -> Estimate:
    return Estimate(fits["change_us"], fits["error"], fits["degrees_of_freedom"])
