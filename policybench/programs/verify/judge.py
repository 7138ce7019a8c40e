"""The judge of a verified table: the program's own figure, with the table and without."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from policybench.analysis.results import Results
from policybench.analysis.statistics.core import verdict_of
from policybench.analysis.statistics.ratios import RATIO
from policybench.analysis.verdicts import JUDGED
from policybench.model.measurement import Measurement
from policybench.model.metadata import Metadata
from policybench.model.policies import UNSET
from policybench.programs.kinds import Verification, VerifiedRun
from policybench.programs.verify.sequential import after_over_before, as_time_ratio
from policybench.store.tables import Tables, build_tables
from policybench.workloads.function import cell_of, program_cell


def outcome(pairs: pd.DataFrame, settings: Verification, threshold: float) -> dict[str, Any]:
    """The `ratio` is `after` over `before`, which are geometric means."""
    ratio = after_over_before(pairs, settings.runs)
    return {
        **{side: float(np.exp(np.log(pairs[side]).mean())) for side in ("before", "after")},
        **ratio,
        "verdict": str(verdict_of(as_time_ratio(ratio, settings.higher_is_better), threshold)),
        "pairs": len(pairs),
    }


class VerifiedResults(Results):
    meta: VerifiedRun

    @classmethod
    def of(cls, path: Path | None, meta: Metadata, tables: Tables) -> Self:
        """It stores only pairs. As a cell it is the whole program, and a sample is a wall time."""
        (name,) = meta.kernels
        measurements = []
        for pair in tables.own["pairs"].itertuples():
            order = [1, 0] if pair.table_first else [0, 1]
            wall_us = 1e6 * pair.before_wall_s, 1e6 * pair.after_wall_s
            times_us = [wall_us[arm] for arm in order]
            measurements.append(
                Measurement(0, pair.pair, "ok", orders=[order], times_us=[times_us])
            )
        cell = cell_of(program_cell(name), None)
        return cls(path, meta, build_tables(meta, [cell.row()], measurements, tables.own))

    @cached_property
    def _kept_samples(self) -> pd.DataFrame:
        """A slow run of the program is no stall."""
        return self.trusted_samples

    def arm_called(self, policy: str) -> str:
        return UNSET if policy == "DEFAULT" else policy

    @cached_property
    def outcome(self) -> dict[str, Any]:
        return outcome(self.tables.own["pairs"], self.meta.verification, self.meta.method.threshold)

    @property
    def objection(self) -> str:
        """Why the table has not been shown to be fine, if it has not."""
        settings = self.meta.verification
        ratio = {name: self.outcome[name] for name in RATIO}
        worst = as_time_ratio(ratio, settings.higher_is_better)["ratio_high"]
        if not worst <= 1 + self.meta.method.threshold:
            return "A slowdown is not ruled out."
        if settings.is_mostly_unused and self.outcome["verdict"] != "faster":
            return "The table is stale: it shows no gain, and most of its rules are unused."
        return ""

    @cached_property
    def tracked_samples(self) -> pd.DataFrame:
        """The program's own figure stands for the time. A throughput is inverted."""
        samples = self.tables.samples
        settings = self.meta.verification
        if not settings.metric:
            return samples
        pairs = self.tables.own["pairs"].set_index("pair").loc[samples["replicate"]]
        figures = np.where(samples["policy"] == UNSET, pairs["before"], pairs["after"])
        return samples.assign(time_us=1 / figures if settings.higher_is_better else figures)

    @property
    def tracked_figure(self) -> str:
        settings = self.meta.verification
        inverse = "1 over " if settings.higher_is_better else ""
        return f"{inverse}the metric {settings.metric}" if settings.metric else "wall time"

    @cached_property
    def own_tables(self) -> Mapping[str, pd.DataFrame]:
        row = {"gpu": self.gpu, **self.outcome, "passed": not self.objection}
        return {**self.tables.own, "verified": pd.DataFrame([row])}

    @cached_property
    def explanations(self) -> pd.DataFrame:
        return super().explanations[:0]

    def _judge(self, baseline: str, threshold: float) -> pd.DataFrame:
        policy = self.meta.arms[1] if baseline == UNSET else UNSET
        is_turned = self.meta.verification.higher_is_better != (baseline != UNSET)
        ratio = as_time_ratio({name: self.outcome[name] for name in RATIO}, is_turned)
        wall_us = self.tables.samples.groupby("policy")["time_us"].mean()
        row = {"cell": 0, "policy": policy, **ratio, "verdict": str(verdict_of(ratio, threshold))}
        row |= {"time_us": wall_us[policy], "baseline_us": wall_us.get(baseline)}
        return pd.DataFrame([row | {"replicates": self.outcome["pairs"]}])[["cell", *JUDGED]]

    def _about_conditions(self) -> Iterator[str]:
        return iter(self.meta.verification.notes)

    def _between_cells(self, samples: pd.DataFrame, others: pd.Series) -> pd.DataFrame:
        """Only the verdict ranks the two arms, as it may not rest on wall time."""
        return pd.DataFrame(np.nan, others.index, RATIO)
