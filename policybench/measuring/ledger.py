"""What has been measured so far, and which cells more processes might settle."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from policybench.analysis.statistics.core import verdict_of
from policybench.analysis.statistics.ratios import estimate_in, paired_ratio_of_processes
from policybench.analysis.statistics.shrinkage import no_pools
from policybench.measuring.stopping import Moments, moments, scatters
from policybench.model.cells import Cell
from policybench.model.measurement import Measurement
from policybench.model.spec import Spec

# A ratio this near the threshold, in half-widths of its interval, would stay unclear.
_NEAR_THRESHOLD = 0.5
_REPLICATES_TO_GIVE_UP = 5  # with fewer, a ratio may lie near the threshold by chance


class Ledger:
    def __init__(self, spec: Spec, earlier: Iterable[Measurement] = ()) -> None:
        self._spec = spec
        self._done: set[tuple[int, int]] = set()
        self.ended: set[int] = set()
        self._seen: dict[int, dict[int, Moments]] = defaultdict(dict)
        for measurement in earlier:
            self.enter(measurement)

    def enter(self, measurement: Measurement) -> None:
        cell = measurement.cell
        self._done.add((cell, measurement.replicate))
        if measurement.ends_cell:
            self.ended.add(cell)
        else:
            seen = moments(self._spec, measurement.orders, measurement.judged_us)
            self._seen[cell][measurement.replicate] = seen

    def lacks(self, cell: Cell, replicate: int) -> bool:
        return cell.index not in self.ended and (cell.index, replicate) not in self._done

    def so_far(self, cell: Cell) -> Moments | None:
        by_replicate = self._seen.get(cell.index)
        return np.sum(list(by_replicate.values()), axis=0) if by_replicate else None

    def unsettled(self) -> set[int]:
        """The cells that need extra replicates.

        Only the regular replicates count, so that a resumed run makes the same decision.
        """
        regular = {
            cell: [
                each
                for replicate, each in by_replicate.items()
                if replicate < self._spec.replicates
            ]
            for cell, by_replicate in self._seen.items()
        }
        return unsettled_cells(self._spec, regular)


def unsettled_cells(spec: Spec, replicates: Mapping[int, Sequence[Moments]]) -> set[int]:
    """The cells with an unclear arm that is not so near the threshold that it would stay so."""
    every = [(cell, seen) for cell, by_arm in replicates.items() for seen in by_arm]
    if not every:
        return set()
    arms = len(spec.arms)
    seen = np.concatenate([seen for _, seen in every])
    series = np.array([cell * arms + arm for cell, _ in every for arm in range(arms)])
    was_timed = seen[:, 0, 0] > 0
    seen = seen[was_timed]
    count, base, by_arm = seen[:, 0].T
    variance = scatters(seen) ** 2 * count / np.maximum(count - 1, 1)
    processes = pd.DataFrame(
        {"arm": by_arm / count, "base": base / count, "variance": variance, "rounds": count},
        pd.Index(series[was_timed], name="series"),
    )
    ratios = paired_ratio_of_processes(processes, no_pools(processes.index.unique()))
    estimate = estimate_in(ratios)
    edges = np.log([1 - spec.threshold, 1 + spec.threshold])
    distance = np.minimum(*((estimate.value - edge).abs() for edge in edges))
    would_stay_unclear = (distance <= _NEAR_THRESHOLD * estimate.margin()) & (
        ratios["replicates"] >= _REPLICATES_TO_GIVE_UP
    )
    is_unclear = verdict_of(ratios, spec.threshold) == "unclear"
    return set(ratios.index[is_unclear & ~would_stay_unclear] // arms)
