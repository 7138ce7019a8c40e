"""The estimator for a watched program: how much a launch's other policy changes the program's time.

A round has a window under each of a shape's two policies, in a random order, so drift cancels.
Each other shape in those windows had its own policies drawn at random, so it adds only noise, and
the shapes that add most of it are fitted alongside.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from policybench.analysis.statistics.core import Estimate
from policybench.model.policies import UNSET

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]
_WORTH_FITTING = 2.0  # standard errors
_FEWEST_SHARED_ROUNDS = 4
_MOST_WEIGHT = 2  # times a typical round's
_FIELDS = ["change_us", "error", "degrees_of_freedom", "rounds", "pairs", "base_us"]


class WindowFits:
    """Each table has a row for each series: a cell, and how it was `timed_by`."""

    def __init__(self, windows: pd.DataFrame) -> None:
        series = windows.groupby(["cell", "timed_by"])
        self._series = series.ngroup().to_numpy()
        self._index = series.size().index
        self._window, self._round = (windows[name].to_numpy(int) for name in ("window", "round"))
        self._launches, self._weight, self._replicate, self._time_us = (
            windows[name].to_numpy(float) for name in ("launches", "weight", "replicate", "time_us")
        )
        self._excess_us = self._time_us - windows["usual_us"].to_numpy(float)
        self._is_other = (windows["policy"] != UNSET).to_numpy(bool)
        self._is_held_out = windows["held_out"].to_numpy(bool)
        self._own_signs = self._launches * np.where(self._is_other, 0.5, -0.5)
        shape = self._window.max(initial=0) + 1, len(self._index)
        self._signs = sparse.csr_array((self._own_signs, (self._window, self._series)), shape)
        is_shared = np.bincount(self._window)[self._window] > 1
        self._shares_windows = np.bincount(self._series, is_shared, len(self._index)) > 0

    @cached_property
    def for_choosing(self) -> pd.DataFrame:
        return self._fit_all(self._rows(~self._is_held_out), self._excess_us, self._strength)

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """These rounds are too few to fit others with, so the known effects are taken off."""
        known = np.where(self._strength > 0, np.nan_to_num(self.for_choosing["change_us"]), 0)
        explained = self._own_signs * known[self._series]
        excess_us = self._excess_us - (self._signs @ known)[self._window] + explained
        return self._fit_all(self._rows(self._is_held_out), excess_us, np.zeros_like(known))

    def control(self, seed: int) -> pd.DataFrame:
        """The own-policy windows of each two neighbouring rounds, as if one had another policy."""
        flips = np.random.default_rng(seed).integers(2, size=len(self._round) + 1)
        is_other = (self._round + flips[self._round // 2]) % 2 == 1
        rows = self._rows(~self._is_other)
        return self._fit_all(rows, self._excess_us, self._strength, self._round // 2, is_other)

    @cached_property
    def _strength(self) -> Floats:
        """How clearly each series matters, from a first fit that has all the others, or none."""
        rows = self._rows(~self._is_held_out)
        first = self._fit_all(rows, self._excess_us, np.ones(len(rows)), all_or_none=True)
        errors_away = np.nan_to_num(first["change_us"].abs() / first["error"].clip(lower=1e-9))
        return np.where(errors_away > _WORTH_FITTING, errors_away, 0)

    def _fit_all(
        self,
        rows: list[Rows],
        excess_us: Floats,
        strength: Floats,
        rounds: Rows | None = None,
        is_other: NDArray[np.bool_] | None = None,
        all_or_none: bool = False,
    ) -> pd.DataFrame:
        rounds = self._round if rounds is None else rounds
        is_other = self._is_other if is_other is None else is_other
        fits = []
        for series, series_rows in enumerate(rows):
            pairs = _Pairs.of(
                rounds[series_rows], is_other[series_rows], self._launches[series_rows]
            )
            if not pairs.count:
                fits.append([np.nan, np.nan, np.nan, pairs.count, pairs.windows, np.nan])
                continue
            others = self._others(series, series_rows, pairs, strength, all_or_none)
            weights = pairs.weights * pairs.largest(self._weight[series_rows])
            replicates = pairs.largest(self._replicate[series_rows])
            change = _fit(pairs.difference(excess_us[series_rows]), others, weights, replicates)
            base_us = np.average(
                pairs.per_launch(self._time_us[series_rows])[:, 0], weights=weights
            )
            fits.append([*vars(change).values(), pairs.count, pairs.windows, base_us])
        return pd.DataFrame(fits, self._index, _FIELDS, float)

    def _others(
        self, series: int, series_rows: Rows, pairs: "_Pairs", strength: Floats, all_or_none: bool
    ) -> Floats:
        """For each round, how the policies of other shapes differed between its two sides."""
        if not self._shares_windows[series] or not strength.any():
            return np.empty((pairs.count, 0))
        signs = self._signs[self._window[series_rows]]
        shared = np.bincount(signs.indices, minlength=len(strength))
        present = np.flatnonzero((strength > 0) & (shared >= 2 * _FEWEST_SHARED_ROUNDS))
        present = present[present != series]
        most = max(pairs.count // 2 - 1, 0)
        if all_or_none and len(present) > most:
            most = 0
        chosen = present[np.argsort(-strength[present], kind="stable")][:most]
        columns = [pairs.difference(column) for column in signs[:, chosen].toarray().T]
        return np.reshape(columns, (len(chosen), pairs.count)).T

    def _rows(self, is_wanted: NDArray[np.bool_]) -> list[Rows]:
        wanted = np.flatnonzero(is_wanted)
        wanted = wanted[np.argsort(self._series[wanted], kind="stable")]
        ends = np.bincount(self._series[wanted], minlength=len(self._index)).cumsum()
        return np.split(wanted, ends)[:-1]


@dataclass(frozen=True, eq=False)
class _Pairs:
    """The rows of one series, gathered into the two sides of each round that has both."""

    slot: Rows
    """For each row: twice its round's position, and one more for the other policy."""
    is_whole: NDArray[np.bool_]
    launches: Floats
    windows: int
    """Those of the side that has fewer."""

    @classmethod
    def of(cls, rounds: Rows, is_other: NDArray[np.bool_], launches: Floats) -> "_Pairs":
        distinct, position = np.unique(rounds, return_inverse=True)
        slot = 2 * position + is_other
        sums = np.bincount(slot, launches, 2 * len(distinct)).astype(float).reshape(-1, 2)
        is_whole = np.asarray(sums.all(axis=1))
        return cls(slot, is_whole, sums[is_whole], min(is_other.sum(), (~is_other).sum()))

    @property
    def count(self) -> int:
        return len(self.launches)

    @property
    def weights(self) -> Floats:
        """Some noise is the same however long a round is, so a long one counts only so much."""
        sizes = self.launches.prod(axis=1) / self.launches.sum(axis=1)
        return sizes.clip(max=_MOST_WEIGHT * np.median(sizes))

    def per_launch(self, values: Floats) -> Floats:
        sums = np.bincount(self.slot, values, 2 * len(self.is_whole)).reshape(-1, 2)
        return sums[self.is_whole] / self.launches

    def difference(self, values: Floats) -> Floats:
        return self.per_launch(values) @ [-1, 1]

    def largest(self, values: Floats) -> Floats:
        found = np.zeros(len(self.is_whole))
        np.maximum.at(found, self.slot // 2, values)
        return found[self.is_whole]


def _fit(differences: Floats, others: Floats, weights: Floats, replicates: Floats) -> Estimate:
    """Weighted least squares. The error does not assume that all rounds are equally noisy."""
    if len(differences) == 1:  # which can still be pooled with its neighbours'
        return Estimate(differences[0], np.nan, np.nan)
    root = np.sqrt(weights / weights.sum())
    terms = np.column_stack([np.ones(len(root)), others]) * root[:, None]
    solution = np.linalg.pinv(terms)
    if not np.isclose(solution[0] @ terms[:, 0], 1):  # its arms always went with another shape's
        return Estimate(np.nan, np.nan, np.nan)
    coefficients = solution @ (differences * root)
    residuals = differences * root - terms @ coefficients
    leverage = np.einsum("ij,ji->i", terms, solution).clip(max=0.9)
    variance = (solution[0] ** 2 * residuals**2 / (1 - leverage)).sum()
    _, process = np.unique(replicates, return_inverse=True)
    count = process.max()
    if count:  # never surer than the replicates agree
        by_process = np.bincount(process, solution[0] * residuals)
        variance = max(variance, (by_process**2).sum() * (count + 1) / count)
    # Rounds of very unequal weight count as fewer.
    effective = 1 / (root**4).sum()
    return Estimate(coefficients[0], np.sqrt(variance), max(effective - terms.shape[1], 1))
