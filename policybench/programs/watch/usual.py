"""How long a kernel would usually take where it ran, whichever policy it was dealt.

A program's speed drifts, and a kernel's time depends on what the kernels before it left in the
cache. Neither depends on its own policy, so taking them off removes noise and no effect.
"""

import numpy as np
import pandas as pd

_NEAR_IN_TIME = 32  # kernels on each side
_LAUNCHES_ALIKE = 32
_EARLIER_CLASSES = 3


def usual_durations(kernels: pd.DataFrame, wanted: pd.DataFrame) -> pd.Series:
    """For the `wanted` rows among a process's kernels, which are in the order of their starts."""
    logs = np.log(wanted["time_us"])
    arm = wanted.groupby(["key", "policy"]).ngroup()
    drift = _drift(logs - logs.groupby(arm).transform("mean"))
    residuals = logs - drift - (logs - drift).groupby(arm).transform("mean")
    predicted = drift + _after_its_predecessors(kernels, residuals)
    # Where a shape's times do not follow the prediction, it would only add noise.
    centred = [each - each.groupby(arm).transform("mean") for each in (logs, predicted)]
    sums = [(each * centred[1]).groupby(wanted["key"]).transform("sum") for each in centred]
    follows = (sums[0] / sums[1]).fillna(0).clip(0, 1)
    level = (logs - follows * predicted).groupby(wanted["key"]).transform("mean")
    return np.exp(level + follows * predicted)


def _drift(residuals: pd.Series) -> pd.Series:
    near = residuals.rolling(2 * _NEAR_IN_TIME + 1, center=True, min_periods=1)
    return (near.sum() - residuals) / near.count()


def _after_its_predecessors(kernels: pd.DataFrame, residuals: pd.Series) -> pd.Series:
    """The mean of the other launches of about that size that follow two of about those sizes."""
    sizes = kernels.groupby("key")["time_us"].transform("median").rank(pct=True)
    count = max(1, round((len(residuals) / _LAUNCHES_ALIKE / _EARLIER_CLASSES) ** 0.5))
    classes = [
        np.ceil(sizes.shift(back, fill_value=0) * each)[residuals.index]
        for back, each in enumerate((count, count, _EARLIER_CLASSES))
    ]
    alike = residuals.groupby(classes)
    return (alike.transform("sum") - residuals) / alike.transform("size")
