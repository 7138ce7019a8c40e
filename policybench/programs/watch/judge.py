"""The judge of a watched program: does its GPU work get done sooner under another policy?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from policybench.analysis.changes import remark
from policybench.analysis.results import Results
from policybench.analysis.statistics.core import Estimate
from policybench.analysis.statistics.ratios import RATIO
from policybench.analysis.verdicts import JUDGED
from policybench.model.launches import LaunchKey
from policybench.model.policies import CONTROL, UNSET
from policybench.model.rule import Rule
from policybench.model.values import shape_name
from policybench.programs.kinds import WatchedRun
from policybench.programs.watch.bands import in_bands, with_variances
from policybench.programs.watch.lines import in_lines
from policybench.programs.watch.pooling import FEWEST_ROUNDS, as_ratios, judged, pooled
from policybench.programs.watch.regression import WindowFits


@dataclass(frozen=True)
class Saving:
    """Shares of the time for which the GPU works. An interval that is not known is NaN."""

    share: float
    low: float = np.nan
    high: float = np.nan
    is_traced: bool = False
    """Whether some of it rests on CUPTI's durations, and not on events."""


class WatchedResults(Results):
    """A ratio is the kernel's time plus the change in the program's time, over the kernel's time.

    Where the kernel overlaps nothing, that is simply the ratio of its durations.
    """

    meta: WatchedRun
    table_note = "Check it against the program's own timer: policybench verify THIS_FILE -- COMMAND"

    def arm_called(self, policy: str) -> str:
        """The driver turns DEFAULT into another policy, so there is no such arm."""
        return UNSET if policy == "DEFAULT" else policy

    @cached_property
    def policy_table(self) -> list[Rule]:
        is_independent = bool(self.meta.program.options.get("independent_blocks"))
        return [
            Rule.spanning(
                self.meta.gpu.name, row.first, row.last, row.policy, is_independent, remark(row)
            )
            for row in self.bands[self.bands["verdict"] == "faster"].itertuples()
        ]

    @cached_property
    def along_grids(self) -> pd.DataFrame:
        """The measured cells in order, with their `line`, their `band`, and their own fit."""
        return self._in_bands(self.meta.method.threshold)

    @cached_property
    def bands(self) -> pd.DataFrame:
        """A row for each, from its `first` launch to its `last`. A `faster` one is a rule."""
        rows = self.along_grids.groupby("band").agg(
            line=("line", "first"),
            first=("key", "first"),
            last=("key", "last"),
            shapes=("params", "nunique"),
            present=("present", "first"),
            policy=("other", "first"),
            verdict=("verdict", "first"),
        )
        return rows.assign(symbol=[key.symbol for key in rows["first"]]).join(self._band_figures)

    @property
    def own_tables(self) -> Mapping[str, pd.DataFrame]:
        rows = self.bands
        shapes = {
            "cluster_shape": [shape_name(key.cluster) for key in rows["first"]],
            "block_shape": [shape_name(key.block) for key in rows["first"]],
        }
        ends = {
            f"{end}_{name}": [getattr(key, name) for key in rows[end]]
            for name in ("blocks", "shared_bytes")
            for end in ("first", "last")
        }
        rest = ["shapes", "launches", "present", "policy", "baseline_us", "time_us", *RATIO]
        table = rows.assign(gpu=self.gpu, **shapes, **ends)
        columns = ["gpu", "symbol", *shapes, *ends, *rest, "verdict", "saves"]
        return {**super().own_tables, "bands": table[columns]}

    @cached_property
    def explanations(self) -> pd.DataFrame:
        rows = super().explanations
        why = rows["why"].str.replace(f"^{UNSET}", "The program's own policy", regex=True)
        return rows.assign(why=why.str.replace(UNSET, "the program's own policy"))

    @cached_property
    def saving(self) -> Saving:
        """Of the whole policy table, from the windows that had no part in choosing it."""
        if self.meta.program.has_gaps:
            return Saving(np.nan)
        cells = self.along_grids[self.along_grids["verdict"] == "faster"]
        held_out = self._as_chosen(self._fits.held_out).drop(columns=["base_us", "timed_by"])
        cells = cells.drop(columns=held_out.columns).join(held_out)
        fits = pooled(cells, cells["band"]).dropna()
        time_us = (cells["launches"] * cells["base_us"]).groupby(cells["band"]).sum()
        scale = time_us[fits.index] / fits["base_us"] / self._work_us
        total = Estimate(
            -fits["change_us"] * scale, fits["error"] * scale, fits["degrees_of_freedom"]
        ).sum()
        is_traced = (self._chosen.loc[cells.index, "timed_by"] == "kernel").any()
        margin = total.margin()
        return Saving(total.value, total.value - margin, total.value + margin, is_traced)

    @cached_property
    def _kept_samples(self) -> pd.DataFrame:
        """A long launch may be one with more work, and so is no stall."""
        return self.trusted_samples

    def _in_bands(self, threshold: float) -> pd.DataFrame:
        verdicts = self._alone(self._chosen, threshold)["verdict"]
        cells = self._lines.assign(
            own_verdict=verdicts.reindex(self._lines.index, fill_value="unclear"),
            wins_alone=self._lines["params"].isin(self._shapes_that_win_alone(verdicts)),
        )
        return in_bands(with_variances(cells), threshold)

    @cached_property
    def _band_figures(self) -> pd.DataFrame:
        fits = pooled(self.along_grids, self.along_grids["band"])
        saves = -fits["change_us"] * fits["launches"] / self._work_us
        saves = saves * np.nan if self.meta.program.has_gaps else saves
        return as_ratios(fits).assign(launches=fits["launches"], saves=saves)

    def _shapes_that_win_alone(self, verdicts: pd.Series) -> pd.Index:
        """A rule changes a shape in graphs and outside them, so it must gain over both together."""
        cells = self._cells
        verdicts = verdicts.reindex(cells.index)
        terms = {
            "launches": cells["launches"],
            "clear_launches": cells["launches"] * verdicts.isin(["faster", "same"]),
            "change_us": cells["launches"] * self._chosen["change_us"],
            "wins": verdicts == "faster",
            "losses": verdicts == "slower",
        }
        shapes = pd.DataFrame(terms).groupby(cells["params"]).sum()
        is_clear = shapes["clear_launches"] >= shapes["launches"] / 2
        wins = (shapes["wins"] > 0) & (shapes["losses"] == 0) & (shapes["change_us"] < 0)
        return shapes.index[is_clear & wins]

    def _judge(self, baseline: str, threshold: float) -> pd.DataFrame:
        """Each cell has the verdict and the ratio of its band, since those decide the table."""
        is_usual = threshold == self.meta.method.threshold
        cells = self.along_grids if is_usual else self._in_bands(threshold)
        ratios = as_ratios(pooled(cells, cells["band"]), inverted=baseline != UNSET)[RATIO]
        rows = cells[["band", "verdict", "base_us", "other"]].join(ratios, on="band")
        rows = rows.dropna(subset="ratio_low")
        if baseline == UNSET:
            rows = rows.assign(policy=rows["other"], baseline_us=rows["base_us"])
            control = self._as_chosen(self._fits.control(self.meta.method.seed))
            rows = pd.concat([rows, self._alone(control, threshold).assign(policy=CONTROL)])
        else:
            rows = rows[rows["other"] == baseline]
            verdicts = rows["verdict"].replace({"faster": "slower", "slower": "faster"})
            baseline_us = rows["base_us"] / rows["ratio"]
            rows = rows.assign(policy=UNSET, verdict=verdicts, baseline_us=baseline_us)
        replicates = self.tables.own["windows"].groupby("cell")["replicate"].nunique()
        rows = rows.assign(
            time_us=rows["baseline_us"] * rows["ratio"], replicates=rows.index.map(replicates)
        )
        table = rows.rename_axis("cell").reset_index().astype({"policy": str})
        return table[["cell", *JUDGED]].sort_values(["cell", "policy"], ignore_index=True)

    def _alone(self, fits: pd.DataFrame, threshold: float) -> pd.DataFrame:
        """Each cell by itself: the evidence that bands are made from."""
        fits = fits[fits["error"].notna()]
        return judged(fits.assign(base_us=self._baseline_us.reindex(fits.index)), threshold)

    def _about_conditions(self) -> Iterator[str]:
        return iter(self.meta.program.notes)

    def _between_cells(self, samples: pd.DataFrame, others: pd.Series) -> pd.DataFrame:
        """Each cell is another launch, so only its own verdict ranks its policies."""
        return pd.DataFrame(np.nan, others.index, RATIO)

    @cached_property
    def _fits(self) -> WindowFits:
        return WindowFits(self.tables.own["windows"])

    @cached_property
    def _others(self) -> pd.Series:
        """By cell, the policy that was tried beside its own."""
        windows = self.tables.own["windows"]
        return windows[windows["policy"] != UNSET].groupby("cell")["policy"].first()

    @cached_property
    def _chosen(self) -> pd.DataFrame:
        """By cell. One that was timed in both ways goes by the one that is more exact."""
        fits = self._fits.for_choosing.reset_index()
        margin = Estimate(0, fits["error"], fits["degrees_of_freedom"]).margin()
        fits = fits.assign(is_short=fits["rounds"] < FEWEST_ROUNDS, margin=margin)
        fits = fits.sort_values(["cell", "is_short", "margin"])
        return fits.drop_duplicates("cell").set_index("cell")

    def _as_chosen(self, fits: pd.DataFrame) -> pd.DataFrame:
        chosen = self._chosen["timed_by"].reset_index()
        return chosen.merge(fits.reset_index()).set_index("cell")

    @cached_property
    def _baseline_us(self) -> pd.Series:
        """A kernel's duration can include a wait, but its time is no more than its windows'."""
        own_us = self.means[self.means["policy"] == UNSET].set_index("cell")["time_us"]
        base_us = self._chosen["base_us"]
        return base_us.where(
            self._chosen["timed_by"] == "kernel", np.fmin(base_us, own_us.reindex(base_us.index))
        )

    @cached_property
    def _cells(self) -> pd.DataFrame:
        """By cell of a cluster launch: its `key`, its `present` policy, and its `launches`."""
        (record,) = self.meta.kernels.values()
        rows = []
        for row in self.tables.cells.itertuples():
            launch = record.launch_of(row.params)
            if launch:
                count = (
                    launch.in_graphs if row.launch == "graph" else launch.count - launch.in_graphs
                )
                facts = launch.policy, launch.resident_clusters, bool(launch.left_alone)
                rows.append((row.cell, row.params, LaunchKey.of_cell(row), count, *facts))
        columns = ["cell", "params", "key", "launches", "present", "fit", "is_left_alone"]
        return pd.DataFrame(rows, columns=columns).astype({"launches": int}).set_index("cell")

    @cached_property
    def _lines(self) -> pd.DataFrame:
        placement = self.tables.placement
        fits = placement[placement["policy"] != UNSET].groupby("cell")["resident_clusters"].min()
        cells = self._cells.join(self._chosen.assign(base_us=self._baseline_us, other=self._others))
        cells = cells.assign(
            other_fit=fits.reindex(cells.index).fillna(cells["fit"]),
            is_measured=cells["change_us"].notna() & (cells["launches"] > 0),
        )
        return in_lines(cells)

    @cached_property
    def _work_us(self) -> float:
        """As it would have been without the watch, under which half the launches were changed."""
        cells = self.along_grids[self.along_grids["verdict"].isin(["faster", "slower"])]
        return self.meta.program.work_us - (cells["change_us"] * cells["launches"] / 2).sum()
