"""What a sweep shows."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from policybench.analysis.rules import with_waves_saved
from policybench.model.axes import AXES, NO_CLUSTER
from policybench.model.settings_text import parse_settings
from policybench.model.values import FreeParameter
from policybench.report.labels import value_label
from policybench.report.presenters.base import Detail, Presenter, Reproduction, policy_table_blocks
from policybench.report.presenters.cells import CellPresenter
from policybench.report.presenters.reproduce import (
    SPEC_NAME,
    command_line,
    from_spec,
    option_flags,
    spec_settings,
)
from policybench.report.presenters.workloads import workload_advice
from policybench.report.text.blocks import Block
from policybench.report.text.findings import safety_screen
from policybench.store.folders import POLICY_TABLE


class SweepPresenter(CellPresenter):
    lists_verdicts = True
    terms = *Presenter.terms, "neighbour", "partition"

    def answer(self, detail: Detail) -> Iterator[Block]:
        yield from workload_advice(self.results)
        if detail == "page" and self.results.policy_table:
            yield Block(
                "Or leave the launches as they are, and change only their policies. "
                f"Save the table below as {POLICY_TABLE}, and run:"
            )
            yield Block(f"policybench apply {POLICY_TABLE} -- COMMAND", "code")
            yield Block("They were measured alone, so check them in your program:")
            yield Block(f"policybench verify {POLICY_TABLE} -- COMMAND", "code")
            yield from policy_table_blocks(self.results)

    def reproduction(self) -> Reproduction:
        return from_spec("sweep", spec_settings(self.results.meta))

    def command_for_cell(self, row: Any) -> str:
        axes = {a.name: value_label(a.column, getattr(row, a.column)) for a in AXES}
        record = self.results.meta.kernels[row.kernel]
        definition = record.spec_value(row.kernel)
        settings = parse_settings(row.params)
        as_given = (FreeParameter().parse(*each) for each in settings.items())
        fits_a_flag = not any(isinstance(FreeParameter().spelled(v), dict) for v in as_given)
        if definition is None or not record.takes_shape or not fits_a_flag:
            return ""
        params = [f"--param={name}={value}" for name, value in settings.items()]
        words = [] if isinstance(definition, str) else [SPEC_NAME]
        if not words or len(self.results.meta.kernels) > 1:
            words.append(f"--kernel={row.kernel}")
        flags = option_flags({name: value for name, value in axes.items() if value})
        return command_line("sweep", [*words, *params, *flags]).command

    def safety(self, everything: bool, prefix: str = "") -> Iterator[Block]:
        return safety_screen(self.results, everything, prefix)

    def rows_for_rules(self) -> pd.DataFrame:
        """A user's own kernel gets its own answer."""
        rows = with_waves_saved(self.results)
        users = [name for name, record in self.results.meta.kernels.items() if record.gets_rules]
        return rows[~rows["kernel"].isin(users) & (rows["cluster_shape"] != NO_CLUSTER)]
