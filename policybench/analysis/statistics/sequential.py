"""The estimator for `verify`: pairs of whole runs of a program, made until the answer is clear.

Stopping at the first interval that happens to be clear would make it too narrow. So the answer is
looked at only a few times, which are fixed beforehand, and each interval allows for all of them.
"""

from dataclasses import replace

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
    # Rounded figures can agree every time, and then more of them do not make the mean more exact.
    rounding = (pairs["resolution"] / pairs["before"]).max() / np.sqrt(12)
    estimate = replace(mean, error=np.maximum(mean.error, rounding))
    return {name: float(end) for name, end in estimate.as_ratio(len(looks(most_pairs))).items()}


def as_time_ratio(ratio: dict[str, float], higher_is_better: bool) -> dict[str, float]:
    """Turned so that under 1 is faster."""
    if not higher_is_better:
        return ratio
    ends = ratio["ratio"], ratio["ratio_high"], ratio["ratio_low"]
    return {name: 1 / end for name, end in zip(ratio, ends, strict=True)}
