"""Find the runs at which a series of times stepped up or down, and where it drifted."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policybench.analysis.statistics.change_points import split_at_change_points

Floats = NDArray[np.float64]
_SHORTEST_LEVEL = 2  # one odd run is an outlier, not a step


class Change(NamedTuple):
    at: int
    """The position of the first run after a step, or of the run by which a drift had begun."""
    before_us: float
    after_us: float


def find_changes(
    time_us: Floats, error_us: Floats, threshold: float, series_count: int
) -> tuple[list[Change], Change | None]:
    """The steps in a series of times, and its drift apart from those steps."""
    runs = len(time_us)
    if runs < 2 * _SHORTEST_LEVEL:
        return [], None
    level = np.log(time_us)
    # The noise comes from differences between consecutive runs, which a step barely affects.
    # It is never less than a run's own error.
    between = np.median(np.abs(np.diff(level))) / (0.6745 * math.sqrt(2))
    run_error = _typical_error(np.nan_to_num(error_us / time_us))
    noise = max(between, run_error, 1e-4)
    signal = _without_spikes(level, noise) / noise
    signal -= signal.mean()
    # The more places there are to look, the larger the best gain that chance alone gives.
    penalty = 3 * math.log(runs * series_count) + 12
    if np.ptp(signal) * noise < math.log1p(threshold) or not _may_have_step(signal, penalty):
        return [], None

    parts = split_at_change_points(signal, np.ones(runs), np.full(runs, penalty), _SHORTEST_LEVEL)
    edges = [0, *(part.stop for part in parts)]
    levels = [float(np.median(time_us[a:b])) for a, b in itertools.pairwise(edges)]
    steps = []
    small_changes = []
    for number, (start, at, end) in enumerate(zip(edges, edges[1:], edges[2:], strict=False)):
        change = Change(at, levels[number], levels[number + 1])
        is_large = abs(change.after_us / change.before_us - 1) >= threshold
        if is_large and _is_sudden(signal[start:end], at - start):
            steps.append(change)
        else:
            small_changes.append((start, change, end))
    if not small_changes:
        return steps, None
    (start, first, _) = small_changes[0]
    (_, last, end) = small_changes[-1]
    # A level is the middle of its stretch, and the drift goes on to the ends.
    rise_at_ends = _rise(signal[start : first.at]) + _rise(signal[last.at : end])
    growth = math.prod(c.after_us / c.before_us for _, c, _ in small_changes) * math.exp(
        rise_at_ends * noise / 2
    )
    before_us = first.before_us / math.exp(_rise(signal[start : first.at]) * noise / 2)
    drift = Change(first.at, before_us, before_us * growth)
    is_gradual = len(small_changes) > 1 or not _is_sudden(signal[start:end], first.at - start)
    return steps, drift if is_gradual and abs(growth - 1) >= threshold else None


def _typical_error(errors: Floats) -> float:
    """The root mean square of the errors, each capped so that one run's stall counts little."""
    return float(np.sqrt(np.mean(np.minimum(errors, 3 * np.median(errors)) ** 2)))


def _rise(stretch: Floats) -> float:
    """How much the best-fitting line rises from one end of the stretch to the other."""
    position = np.linspace(-0.5, 0.5, len(stretch))
    return float(position @ stretch / (position @ position))


def _is_sudden(stretch: Floats, at: int) -> bool:
    """Whether two levels fit the stretch better than a slope does."""
    line = stretch.mean() + _rise(stretch) * np.linspace(-0.5, 0.5, len(stretch))
    two_levels = stretch[:at].var() * at + stretch[at:].var() * (len(stretch) - at)
    return bool(two_levels <= ((stretch - line) ** 2).sum())


def _without_spikes(level: Floats, noise: float) -> Floats:
    """A lone run far from both its neighbours takes the nearer one's value."""
    padded = np.pad(level, 1, mode="reflect")
    local_median = np.median([padded[:-2], level, padded[2:]], axis=0)
    return np.where(np.abs(level - local_median) > 3 * noise, local_median, level)


def _may_have_step(signal: Floats, penalty: float) -> bool:
    """A quick test for any stretch that stands out, so that most flat series skip the search."""
    sums = np.concatenate([[0], np.cumsum(signal)])
    runs = len(signal)
    widths = (2**power for power in range(1, runs.bit_length()) if 2**power < runs)
    gains = (np.abs(sums[w:] - sums[:-w]).max() ** 2 * runs / (w * (runs - w)) for w in widths)
    return any(gain > 0.6 * penalty for gain in gains)
