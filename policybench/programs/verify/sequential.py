"""The estimator for `verify`: pairs of whole runs of a program, made until the answer is clear.

Stopping at the first interval that happens to be clear would make it too narrow. So the answer is
looked at only a few times, which are fixed beforehand, and each interval allows for all of them.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from policybench.analysis.statistics.core import Estimate

_FIRST_LOOK = 5


def looks(most_pairs: int) -> list[int]:
    """After how many pairs the answer is looked at."""
    doubling = (_FIRST_LOOK << times for times in range(most_pairs.bit_length()))
    return [*(count for count in doubling if count < most_pairs), most_pairs]


def after_over_before(pairs: pd.DataFrame, most_pairs: int) -> dict[str, float]:
    """`pairs` has the figures `before` and `after`, and the `resolution` they were printed to."""
    logs = np.log(pairs["after"] / pairs["before"])
    mean = Estimate.of_mean(logs.mean(), logs.std(), len(logs))
    ends = {name: float(end) for name, end in mean.as_ratio(len(looks(most_pairs))).items()}
    # Rounded figures can be a last digit apart every time, however little they differ.
    half = np.minimum(pairs["resolution"], pairs[["before", "after"]].min(axis=1)) / 2
    low, high = (
        np.log((pairs["after"] + side * half) / (pairs["before"] - side * half)).mean()
        for side in (-1, 1)
    )
    return {
        "ratio": ends["ratio"],
        "ratio_low": min(ends["ratio_low"], float(np.exp(low))),
        "ratio_high": max(ends["ratio_high"], float(np.exp(high))),
    }


def pairs_needed(outcome: Mapping[str, Any], threshold: float) -> int:
    """Roughly, for a verdict: by then the interval clears the threshold, or is half as wide."""
    reach = np.log(outcome["ratio_high"] / outcome["ratio_low"]) / 2
    room = max(abs(abs(np.log(outcome["ratio"])) - threshold), threshold / 2, 1e-4)
    needed = outcome["pairs"] * np.nan_to_num(max((reach / room) ** 2, 2), nan=2, posinf=2)
    return min(10 * math.ceil(needed / 10), 1000)


def as_time_ratio(ratio: dict[str, float], higher_is_better: bool) -> dict[str, float]:
    """Turned so that under 1 is faster."""
    if not higher_is_better:
        return ratio
    ends = ratio["ratio"], ratio["ratio_high"], ratio["ratio_low"]
    return {name: 1 / end for name, end in zip(ratio, ends, strict=True)}
