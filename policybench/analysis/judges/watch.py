"""The judge of a watched program: does its GPU work get done sooner under another policy?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from policybench.analysis.results import Results
from policybench.analysis.statistics.core import Estimate, discoveries, verdict_of
from policybench.analysis.statistics.designs import DealtLaunches
from policybench.analysis.statistics.ratios import RATIO
from policybench.analysis.statistics.windows import WindowFits
from policybench.analysis.verdicts import JUDGED
from policybench.model.kinds import WatchedRun
from policybench.model.policies import CONTROL, UNSET
from policybench.model.policy_table import Rule

_FEWEST_ROUNDS = 6
_FALSE_DISCOVERY_RATE = 0.02
_LOWEST_RATIO = 0.01


@dataclass(frozen=True)
class Saving:
    """Shares of the time for which the GPU works. An interval that is not known is NaN."""

    share: float
    low: float = np.nan
    high: float = np.nan


class WatchedResults(Results):
    """A ratio is the kernel's time plus the change in the program's time, over the kernel's time.

    Where the kernel overlaps nothing, that is simply the ratio of its durations.
    """

    meta: WatchedRun
    design = DealtLaunches()
    table_note = "Check it against the program's own timer: policybench verify THIS_FILE -- COMMAND"

    def arm_called(self, policy: str) -> str:
        """The driver turns DEFAULT into another policy, so there is no such arm."""
        return UNSET if policy == "DEFAULT" else policy

    @cached_property
    def policy_table(self) -> list[Rule]:
        is_independent = bool(self.meta.program.options.get("independent_blocks"))
        return [replace(rule, independent_blocks=is_independent) for rule in super().policy_table]

    @cached_property
    def saving(self) -> Saving:
        """Of the whole policy table, from the windows that had no part in choosing it."""
        cells = self._cells[self._cells["params"].isin(self.changes["params"])]
        fits = self._as_chosen(self._fits.held_out).join(cells["launches"], how="inner").dropna()
        scale = -fits["launches"] / self._work_us
        total = Estimate(
            fits["change_us"] * scale, fits["error"] * -scale, fits["degrees_of_freedom"]
        ).sum()
        return Saving(total.value, total.value - total.margin(), total.value + total.margin())

    @cached_property
    def savings(self) -> pd.Series:
        """What each launch shape would save, by its `params`."""
        saved_us = -self._cells["launches"] * self._chosen["change_us"]
        return saved_us.groupby(self._cells["params"]).sum() / self._work_us

    @cached_property
    def _against_present(self) -> pd.DataFrame:
        """A rule changes a shape in graphs and outside them, so it must gain over both together."""
        rows, cells = super()._against_present, self._cells
        is_clear = cells.index.isin(rows.loc[rows["verdict"].isin(["faster", "same"]), "cell"])
        by_shape = cells["launches"].groupby(cells["params"])
        clear_share = (cells["launches"] * is_clear).groupby(cells["params"]).sum() / by_shape.sum()
        gains = (self.savings > 0) & (clear_share >= 0.5)
        return rows[rows["params"].isin(gains.index[gains])]

    def _judge(self, baseline: str, threshold: float) -> pd.DataFrame:
        windows = self.tables.own["windows"]
        others = windows[windows["policy"] != UNSET].groupby("cell")["policy"].first()
        control = self._as_chosen(self._fits.control(self.meta.method.seed))
        rows = self._ratios(self._chosen, threshold, inverted=baseline != UNSET)
        if baseline != UNSET:
            rows = rows[rows["cell"].map(others) == baseline]
            return rows.assign(policy=UNSET)[["cell", *JUDGED]]
        arms = [rows.assign(policy=rows["cell"].map(others))]
        arms.append(self._ratios(control, threshold).assign(policy=CONTROL))
        table = pd.concat(arms).astype({"policy": str})[["cell", *JUDGED]]
        return table.sort_values(["cell", "policy"], ignore_index=True)

    def _ratios(self, fits: pd.DataFrame, threshold: float, inverted: bool = False) -> pd.DataFrame:
        fits = fits[fits["change_us"].notna()]
        change = Estimate(fits["change_us"], fits["error"], fits["degrees_of_freedom"])
        base_us = self._baseline_us.reindex(fits.index)
        ends = (change.value + side * change.margin() for side in (0, -1, 1))
        ratios = [(1 + end / base_us).clip(lower=_LOWEST_RATIO) for end in ends]
        if inverted:
            base_us, ratios = base_us * ratios[0], [1 / ratios[i] for i in (0, 2, 1)]
        table = pd.DataFrame(dict(zip(RATIO, ratios, strict=True)))
        # However alike their differences are, a few tosses of a coin can all fall one way.
        p_values = np.maximum(change.p_value(), 2.0 ** (1 - fits["pairs"]))
        has_enough = fits["rounds"] >= _FEWEST_ROUNDS
        is_significant = discoveries(p_values.where(has_enough), _FALSE_DISCOVERY_RATE)
        replicates = self.tables.own["windows"].groupby("cell")["replicate"].nunique()
        return table.assign(
            verdict=np.where(has_enough, verdict_of(table, threshold, is_significant), "unclear"),
            time_us=base_us * table["ratio"],
            baseline_us=base_us,
            replicates=replicates.reindex(fits.index),
        ).reset_index()

    def _about_conditions(self) -> Iterator[str]:
        return iter(self.meta.program.notes)

    def _between_cells(self, samples: pd.DataFrame, others: pd.Series) -> pd.DataFrame:
        """Each cell is another launch, so only its own verdict ranks its policies."""
        return pd.DataFrame(np.nan, others.index, RATIO)

    @cached_property
    def _fits(self) -> WindowFits:
        return WindowFits(self.tables.own["windows"])

    @cached_property
    def _chosen(self) -> pd.DataFrame:
        """By cell. One that was timed in both ways goes by the one that is more exact."""
        fits = self._fits.for_choosing.reset_index()
        margin = Estimate(0, fits["error"], fits["degrees_of_freedom"]).margin()
        fits = fits.assign(is_short=fits["rounds"] < _FEWEST_ROUNDS, margin=margin)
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
        """By cell, its `params` and how many `launches` the program made."""
        (record,), cells = self.meta.kernels.values(), self.tables.cells.set_index("cell")
        counts = [
            0
            if not launch
            else launch.in_graphs
            if mode == "graph"
            else launch.count - launch.in_graphs
            for launch, mode in zip(
                map(record.launch_of, cells["params"]), cells["launch"], strict=True
            )
        ]
        return cells[["params"]].assign(launches=counts)

    @cached_property
    def _work_us(self) -> float:
        """As it would have been without the watch, under which half the launches were changed."""
        verdicts = self.against(UNSET)
        differs = verdicts["verdict"].isin(["faster", "slower"]) & (verdicts["policy"] != CONTROL)
        change_us = self._chosen["change_us"].reindex(verdicts["cell"][differs])
        return self.meta.program.work_us - (change_us * self._cells["launches"] / 2).sum()
