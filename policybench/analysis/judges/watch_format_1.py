"""The judge of a watched run of format 1, which holds only each kernel's own durations."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import pandas as pd

from policybench.analysis.judges.watch import Saving, WatchedResults
from policybench.analysis.lines import in_lines
from policybench.analysis.results import Results
from policybench.analysis.statistics.ratios import RATIO
from policybench.model.rule import Rule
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
    def policy_table(self) -> list[Rule]:
        is_independent = bool(self.meta.program.options.get("independent_blocks"))
        rules = super(WatchedResults, self).policy_table
        return [replace(rule, independent_blocks=is_independent) for rule in rules]

    @cached_property
    def along_grids(self) -> pd.DataFrame:
        """Nothing is pooled: each shape is a band, with its change or else its best verdict."""
        gains = self.changes[["cell", "policy"]].merge(self.verdicts)
        others = self.verdicts.sort_values("ratio").replace({"verdict": {"faster": "unclear"}})
        rows = pd.concat([gains, others]).drop_duplicates("params").set_index("cell")
        cells = self._cells.assign(other=rows["policy"].astype(str), fit=1, other_fit=1)
        cells = in_lines(cells.assign(is_measured=cells.index.isin(rows.index)))
        cells = cells.join(rows[["verdict", "time_us", "baseline_us", *RATIO]])
        return cells.assign(
            band=range(len(cells)),
            base_us=cells["baseline_us"],
            change_us=cells["time_us"] - cells["baseline_us"],
        )

    @property
    def _verdicts_to_explain(self) -> pd.DataFrame:
        return self.verdicts

    @cached_property
    def _band_figures(self) -> pd.DataFrame:
        rows = self.along_grids.set_index("band")
        figures = rows[[*RATIO, "time_us", "baseline_us", "launches"]]
        return figures.assign(saves=rows["params"].map(self._savings))

    @cached_property
    def saving(self) -> Saving:
        return Saving(self._savings.sum())

    @cached_property
    def _savings(self) -> pd.Series:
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
