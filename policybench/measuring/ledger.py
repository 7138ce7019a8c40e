"""What has been measured so far, and which cells more processes might settle."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from policybench.analysis.statistics.borrowing import no_pools
from policybench.analysis.statistics.core import verdict_of
from policybench.analysis.statistics.ratios import estimate_in, paired_ratio_of_processes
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
            own = moments(self._spec, measurement.orders, measurement.judged_us)
            self._seen[cell][measurement.replicate] = own

    def lacks(self, cell: Cell, replicate: int) -> bool:
        return cell.index not in self.ended and (cell.index, replicate) not in self._done

    def so_far(self, cell: Cell) -> Moments | None:
        own = self._seen.get(cell.index)
        return np.sum(list(own.values()), axis=0) if own else None

    def unsettled(self) -> set[int]:
        """The cells that need extra replicates.

        Only the regular replicates count, so that a resumed run makes the same decision.
        """
        regular = {
            cell: [each for replicate, each in own.items() if replicate < self._spec.replicates]
            for cell, own in self._seen.items()
        }
        return unsettled_cells(self._spec, regular)


def unsettled_cells(spec: Spec, replicates: Mapping[int, Sequence[Moments]]) -> set[int]:
    """The cells with an unclear arm that is not so near the threshold that it would stay so."""
    every = [(cell, seen) for cell, own in replicates.items() for seen in own]
    if not every:
        return set()
    arms, seen = len(spec.arms), np.concatenate([seen for _, seen in every])
    count, base, own = seen[:, 0].T
    variance = scatters(seen) ** 2 * count / np.maximum(count - 1, 1)
    processes = pd.DataFrame(
        {"arm": own / count, "base": base / count, "variance": variance, "rounds": count},
        pd.Index([cell * arms + arm for cell, _ in every for arm in range(arms)], name="series"),
    )
    ratios = paired_ratio_of_processes(processes, no_pools(processes.index.unique()))
    estimate, edges = estimate_in(ratios), np.log([1 - spec.threshold, 1 + spec.threshold])
    distance = np.minimum(*((estimate.value - edge).abs() for edge in edges))
    would_stay_unclear = (distance <= _NEAR_THRESHOLD * estimate.margin()) & (
        ratios["replicates"] >= _REPLICATES_TO_GIVE_UP
    )
    is_unclear = verdict_of(ratios, spec.threshold) == "unclear"
    return set(ratios.index[is_unclear & ~would_stay_unclear] // arms)
