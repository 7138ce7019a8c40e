"""What a sweep shows."""

import shlex
from collections.abc import Iterator

import pandas as pd

from policybench.analysis.rules import with_waves_saved
from policybench.model.axes import NO_CLUSTER
from policybench.report.presenters.base import Presenter, Reproduction
from policybench.report.presenters.reproduce import from_spec, spec_settings
from policybench.report.presenters.workloads import workload_advice
from policybench.report.text.blocks import Block
from policybench.report.text.findings import safety_screen


class SweepPresenter(Presenter):
    lists_verdicts = True

    def advice(self) -> Iterator[Block]:
        return workload_advice(self.results)

    def reproduction(self) -> Reproduction:
        return from_spec("sweep", spec_settings(self.results.meta))

    def report_advice(self) -> Iterator[Block]:
        yield from self.advice()
        if self.results.policy_table:
            folder = shlex.quote(str(self.results.path or "policies.toml"))
            yield Block("Or leave the launches as they are, and change only their policies:")
            yield Block(f"policybench apply {folder} -- COMMAND", "code")
            yield Block("They were measured alone, so check them in your program:")
            yield Block(f"policybench verify {folder} -- COMMAND", "code")
        yield from self._policy_table()

    def safety(self, everything: bool, prefix: str = "") -> Iterator[Block]:
        return safety_screen(self.results, everything, prefix)

    def rows_for_rules(self) -> pd.DataFrame:
        """A user's own kernel gets its own answer."""
        rows = with_waves_saved(self.results)
        users = [name for name, record in self.results.meta.kernels.items() if record.gets_rules]
        return rows[~rows["kernel"].isin(users) & (rows["cluster_shape"] != NO_CLUSTER)]

    def notes(self) -> list[str]:
        if (self.results.verdicts["cluster_shape"] == NO_CLUSTER).any():
            return ["No policy applies to a launch with no cluster, and no rule counts those."]
        return []

    def heatmap_rows(self) -> pd.DataFrame:
        return self.results.summary
