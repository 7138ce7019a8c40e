"""The judge of a verified table: the program's own figure, with the table and without."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from policybench.analysis.results import Results
from policybench.analysis.statistics.core import verdict_of
from policybench.analysis.statistics.designs import DealtLaunches
from policybench.analysis.statistics.ratios import RATIO
from policybench.analysis.statistics.sequential import after_over_before, as_time_ratio
from policybench.analysis.verdicts import JUDGED
from policybench.model.kinds import Verification, VerifiedRun
from policybench.model.policies import UNSET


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
    """Its one cell is the whole program, and a sample is the wall time of one run of it."""

    meta: VerifiedRun
    design = DealtLaunches()  # which drops no sample as a stall

    def arm_called(self, policy: str) -> str:
        return UNSET if policy == "DEFAULT" else policy

    @cached_property
    def outcome(self) -> dict[str, Any]:
        return outcome(self.tables.own["pairs"], self.meta.verification, self.meta.method.threshold)

    @cached_property
    def own_tables(self) -> Mapping[str, pd.DataFrame]:
        return {**self.tables.own, "verified": pd.DataFrame([{"gpu": self.gpu, **self.outcome}])}

    @cached_property
    def explanations(self) -> pd.DataFrame:
        return super().explanations[:0]

    def _judge(self, baseline: str, threshold: float) -> pd.DataFrame:
        policy = self.meta.arms[1] if baseline == UNSET else UNSET
        is_turned = self.meta.verification.higher_is_better != (baseline != UNSET)
        ratio = as_time_ratio({name: self.outcome[name] for name in RATIO}, is_turned)
        wall_us = self.means.set_index("policy")["time_us"]
        row = {"cell": 0, "policy": policy, **ratio, "verdict": str(verdict_of(ratio, threshold))}
        row |= {"time_us": wall_us[policy], "baseline_us": wall_us.get(baseline)}
        return pd.DataFrame([row | {"replicates": self.outcome["pairs"]}])[["cell", *JUDGED]]

    def _about_conditions(self) -> Iterator[str]:
        return iter(self.meta.verification.notes)

    def _between_cells(self, samples: pd.DataFrame, others: pd.Series) -> pd.DataFrame:
        """Only the verdict ranks the two arms, as it may not rest on wall time."""
        return pd.DataFrame(np.nan, others.index, RATIO)
