"""How samples came about decides which of them count, and what a verdict takes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from policybench.analysis.statistics.borrowing import no_pools, variance_pools
from policybench.analysis.statistics.core import STALL, Estimate, stalls, verdict_of
from policybench.model.presets import CONFIDENCE


class Design:
    """The same work in every launch, timed in shuffled rounds, as the engine does."""

    def without_stalls(self, samples: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        """`columns` identify a cell."""
        times = samples[[column for column in ("time_us", "kernel_us") if column in samples]]
        keys = [samples[name] for name in (*columns, "policy")]
        series = times.groupby(keys, dropna=False, observed=True, sort=False)
        numbers, is_stall = series.ngroup().to_numpy(), np.zeros(len(samples), bool)
        is_suspect = (series.max() > STALL * series.min()).any(axis=1).to_numpy()
        for number in np.flatnonzero(is_suspect):  # few are, and a median of each would be slow
            rows = np.flatnonzero(numbers == number)
            is_stall[rows] = stalls(times.iloc[rows].to_numpy())
        return samples[~is_stall] if is_stall.any() else samples

    def pools(self, cells: pd.DataFrame) -> pd.DataFrame:
        return variance_pools(cells)

    def judged(self, ratios: pd.DataFrame, samples: pd.DataFrame, threshold: float) -> pd.DataFrame:
        """The ratios, with their verdicts. `samples` has those of all the arms."""
        return ratios.assign(verdict=verdict_of(ratios, threshold))


class DealtLaunches(Design):
    """Launches that were timed inside a program, under arms that were dealt to them at random.

    Launches of one shape can do different work, and a few can line up with the arms by chance. A
    program can also have hundreds of shapes. So the noise is taken from all the arms together, and
    a difference must be too large for chance in any cell.
    """

    _FEWEST_ROUNDS = 8  # with fewer, one arm draws the odd launch of every round too often
    _MOST_FALSE_ALARMS = 1 / 2000

    def without_stalls(self, samples: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        """A long launch may be one with more work."""
        return samples

    def pools(self, cells: pd.DataFrame) -> pd.DataFrame:
        return no_pools(cells.index)

    def judged(self, ratios: pd.DataFrame, samples: pd.DataFrame, threshold: float) -> pd.DataFrame:
        noise = _noise_of_all_arms(samples).reindex(ratios.index)
        estimate = Estimate(np.log(ratios["ratio"]), noise["error"], noise["degrees_of_freedom"])
        bounds = estimate.as_ratio()
        widened = ratios.assign(
            ratio_low=np.minimum(ratios["ratio_low"], bounds["ratio_low"]),
            ratio_high=np.maximum(ratios["ratio_high"], bounds["ratio_high"]),
        )
        level = min((1 - CONFIDENCE) / max(len(ratios), 1), self._MOST_FALSE_ALARMS)
        verdicts = verdict_of(widened, threshold, estimate.p_value() < level)
        has_enough = noise["rounds"].round() >= self._FEWEST_ROUNDS
        return widened.assign(verdict=np.where(has_enough, verdicts, "unclear"))


ROUNDS = Design()


def _noise_of_all_arms(rows: pd.DataFrame) -> pd.DataFrame:
    """What remains of the times once each round's level and each policy's are taken out."""

    def mean_by(values: pd.Series, *keys: str) -> pd.Series:
        return values.groupby([rows[key] for key in ("series", *keys)]).transform("mean")

    relative = rows["time_us"] / mean_by(rows["time_us"])
    within_round = relative - mean_by(relative, "replicate", "round")
    residual = within_round - mean_by(within_round, "policy")
    arms = rows.groupby("series")["policy"].nunique()
    rounds = rows.groupby("series").size() / arms
    degrees = ((rounds - 1) * (arms - 1)).where(rounds > 1)
    variance = (residual**2).groupby(rows["series"]).sum() / degrees
    return pd.DataFrame(
        {"error": np.sqrt(2 * variance / rounds), "degrees_of_freedom": degrees, "rounds": rounds}
    )
