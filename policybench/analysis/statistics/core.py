"""The one interval, the one table of verdicts and the one filter for stalls.

SciPy is imported where it is used: it would double the start of a worker, which never needs it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from policybench.model.presets import CONFIDENCE

VERDICTS = ("faster", "slower", "same", "unclear")
DIFFERENT = ("faster", "slower")
STALL = 5
"""Times the median. The slow modes of a kernel are two or three times its fast one."""
_RAREST_MODE, _FEWEST_SAMPLES = 0.01, 8

Numbers = Any
"""A number, or an array or Series with one for each thing that is estimated."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value and its standard error. A ratio is estimated as its logarithm."""

    value: Numbers
    error: Numbers
    degrees_of_freedom: Numbers

    @classmethod
    def of_mean(cls, mean: Numbers, deviation: Numbers, count: Numbers) -> Self:
        """For independent values, such as the means of processes, or the rounds of one."""
        return cls(mean, deviation / np.sqrt(count), count - 1)

    def sum(self) -> "Estimate":
        """Of independent estimates. The degrees of freedom are Satterthwaite's."""
        variances = np.asarray(self.error) ** 2
        spread = (variances**2 / self.degrees_of_freedom).sum()
        degrees = variances.sum() ** 2 / spread if spread else 1
        return Estimate(float(np.sum(self.value)), float(np.sqrt(variances.sum())), degrees)

    def margin(self, comparisons: Numbers = 1) -> Numbers:
        """Half the width of its interval."""
        return t_quantile(self.degrees_of_freedom, comparisons) * self.error

    def as_ratio(self, comparisons: Numbers = 1) -> dict[str, Numbers]:
        margin = self.margin(comparisons)
        return {
            "ratio": np.exp(self.value),
            "ratio_low": np.exp(self.value - margin),
            "ratio_high": np.exp(self.value + margin),
        }

    def p_value(self) -> Numbers:
        """How often chance alone would put the value this far from zero."""
        from scipy.special import stdtr

        errors_away = np.abs(self.value) / np.maximum(self.error, 1e-300)
        return 2 * stdtr(np.asarray(self.degrees_of_freedom, float), -errors_away)


def t_quantile(degrees_of_freedom: Numbers, comparisons: Numbers = 1) -> Numbers:
    """The standard errors on each side of an interval, for that many intervals to hold at once."""
    from scipy.special import stdtrit

    return stdtrit(np.asarray(degrees_of_freedom, float), 1 - (1 - CONFIDENCE) / 2 / comparisons)


def benjamini_hochberg(p_values: Numbers, rate: float) -> NDArray[np.bool_]:
    """Which are significant, if at most that share of those may be so by chance. NaN is no test."""
    from scipy.stats import false_discovery_control

    p_values = np.asarray(p_values, float)
    is_tested = ~np.isnan(p_values)
    is_significant = np.zeros(len(p_values), bool)
    is_significant[is_tested] = false_discovery_control(p_values[is_tested].clip(0, 1)) < rate
    return is_significant


def verdict_of(ratios: Any, threshold: float, is_significant: Numbers = True) -> Any:
    """`ratios` has `ratio_low` and `ratio_high`. A difference must also be significant."""
    low = ratios["ratio_low"]
    high = ratios["ratio_high"]
    tests = [
        is_significant & (high < 1 - threshold),
        is_significant & (low > 1 + threshold),
        (low >= 1 - threshold) & (high <= 1 + threshold),
    ]
    return np.select(tests, VERDICTS[:3], "unclear")


def stalls(times_us: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which samples of a series are alone, far beyond any mode. One would swamp a mean of hundreds.

    Where long samples recur, they are the kernel's own doing. A sample may be a row of times.
    """
    count = len(times_us)
    if count < _FEWEST_SAMPLES:
        return np.zeros(count, bool)
    is_long = (times_us > STALL * np.median(times_us, axis=0)).reshape(count, -1).any(axis=1)
    return is_long & (is_long.sum() <= max(1, _RAREST_MODE * count))
