"""The judge of a watched run of format 1, which holds only each kernel's own durations."""

from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from policybench.analysis.judges.watch import Saving, WatchedResults
from policybench.analysis.results import Results
from policybench.model.settings_text import with_node

_BY_DURATION = (
    "This run judged each kernel by its own duration, which misleads where kernels overlap. "
    "Check its table with `policybench verify`, or watch again."
)


class DurationResults(WatchedResults):
    _judge = Results._judge
    _between_cells = Results._between_cells

    @cached_property
    def _against_present(self) -> pd.DataFrame:
        return super(WatchedResults, self)._against_present

    @cached_property
    def saving(self) -> Saving:
        return Saving(self.savings.sum())

    @cached_property
    def savings(self) -> pd.Series:
        """As shares of all kernels' time. Launches in graphs and outside them count apart."""
        (record,), times_us, rows = self.meta.kernels.values(), {}, self.verdicts
        for launch in record.found_launches():
            params = with_node("", launch.node)
            times_us[params, "graph"] = launch.in_graphs_us
            times_us[params, "stream"] = launch.busy_us - launch.in_graphs_us
        cells = zip(rows["params"], rows["launch"], strict=True)
        watched_us = pd.Series([times_us[each] for each in cells], dtype=float)
        # While it was watched, the launch already ran under the winner for a part of the time.
        by_cell = rows.groupby("cell")["ratio"]
        own_us = watched_us * (by_cell.transform("count") + 2) / (by_cell.transform("sum") + 2)
        total_us = (
            self.meta.program.busy_us + (own_us - watched_us)[~rows["cell"].duplicated()].sum()
        )
        winners = self.changes.set_index("params")["policy"].astype(str)
        wins = rows["policy"].astype(str) == rows["params"].map(winners)
        saved_us = (own_us * (1 - rows["ratio"])).where(wins & (rows["verdict"] == "faster"), 0)
        return saved_us.groupby(rows["params"]).sum() / total_us

    def _about_conditions(self) -> Iterator[str]:
        yield from super()._about_conditions()
        if len(self.changes):
            yield _BY_DURATION
