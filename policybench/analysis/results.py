"""One run's tables, and all that follows from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from policybench.analysis import winners
from policybench.analysis.caveats import caveats
from policybench.analysis.contrast import why_it_wins
from policybench.analysis.explain import explain
from policybench.analysis.samples import without_stalls
from policybench.analysis.standings import Standings, standings
from policybench.analysis.summary import summarize
from policybench.analysis.verdicts import VERDICTS
from policybench.model.axes import CHOICES
from policybench.model.metadata import Metadata
from policybench.model.policies import CONTROL
from policybench.model.policy_table import Entry
from policybench.store.folders import incomplete
from policybench.store.tables import Tables, launch_table


@dataclass(frozen=True, eq=False)
class Results:
    path: Path | None
    meta: Metadata
    tables: Tables

    @property
    def gpu(self) -> str:
        """What its `gpu` columns hold."""
        return self.tables.cells["gpu"].iloc[0]

    def labelled(self, gpu: str) -> "Results":
        cells, samples = self.tables.cells.assign(gpu=gpu), self.tables.samples.assign(gpu=gpu)
        search = self.tables.search.assign(gpu=gpu)
        return replace(
            self, tables=replace(self.tables, cells=cells, samples=samples, search=search)
        )

    @cached_property
    def trusted_samples(self) -> pd.DataFrame:
        cells, samples = self.tables.cells, self.tables.samples
        failed = samples["cell"].isin(cells.loc[cells["status"] == "failed", "cell"])
        return samples[~failed] if failed.any() else samples

    @cached_property
    def judged_samples(self) -> pd.DataFrame:
        if self.meta.program:  # there a long launch may be one with more work
            return self.trusted_samples
        return without_stalls(self.trusted_samples, ["cell"])

    @cached_property
    def kernels(self) -> pd.DataFrame:
        return launch_table(self.meta, self.gpu)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self._arms[self._arms["policy"] != CONTROL].reset_index(drop=True)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        return self.summary[self.summary["verdict"].isin(VERDICTS)].reset_index(drop=True)

    @cached_property
    def control(self) -> pd.DataFrame:
        control = (self._arms["policy"] == CONTROL) & self._arms["verdict"].isin(VERDICTS)
        return self._arms[control].reset_index(drop=True)

    @cached_property
    def explanations(self) -> pd.DataFrame:
        sm_counts = self.tables.cells["sm_count"].fillna(self.meta.gpu.sm_count)
        return explain(self.verdicts, self.tables.placement, sm_counts)

    @cached_property
    def changes(self) -> pd.DataFrame:
        """The launches that should change policy, and to what."""
        return winners.changes(self._against_present, ["kernel", "params", *CHOICES])

    @cached_property
    def policy_table(self) -> list[Entry]:
        return winners.policy_table(self.tables.cells, self._against_present, self.meta)

    @cached_property
    def best(self) -> pd.DataFrame:
        if self.meta.tuning:
            ties, among = self.standings.ties, self.standings.finalists["group"].value_counts()
            columns = [*winners.IDENTITY, "policy", "time_us", "group"]
            return ties[columns].assign(among=ties["group"].map(among)).reset_index(drop=True)
        return winners.best(self.tables.cells, self.summary, self.judged_samples, self.meta)

    @cached_property
    def standings(self) -> Standings:
        """Of a `tune` run."""
        return standings(self.meta, self.tables, self.summary, self.judged_samples)

    @cached_property
    def tuned(self) -> pd.DataFrame:
        """Each winner, with `why`."""
        rows = self.standings.winners
        return rows.assign(
            why=[why_it_wins(self.tables, self.explanations, r) for r in rows.itertuples()]
        )

    @cached_property
    def worst_cases(self) -> pd.DataFrame:
        return winners.worst_cases(self.summary, self.meta.method.threshold)

    @cached_property
    def warnings(self) -> list[str]:
        stalls = len(self.trusted_samples) - len(self.judged_samples)
        found = list(caveats(self.meta, self.tables, self.verdicts, stalls))
        return found if self.meta.complete else [incomplete(self.path, self.meta), *found]

    @cached_property
    def _against_present(self) -> pd.DataFrame:
        return winners.against_policy_in_force(self.tables.cells, self.judged_samples, self.meta)

    @cached_property
    def _arms(self) -> pd.DataFrame:
        meta, method = self.meta, self.meta.method
        cells, samples = self.tables.cells, self.judged_samples
        return summarize(
            cells, samples, meta.arms, method.baseline, method.threshold, bool(meta.program)
        )


def stacked(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    first, *others = frames
    return pd.concat([first, *others], ignore_index=True) if others else first


def all_warnings(parts: Sequence[Results]) -> list[str]:
    named = len(parts) > 1
    return [f"{part.gpu}: {text}" if named else text for part in parts for text in part.warnings]
