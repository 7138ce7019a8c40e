"""The presenter of a run whose cells a reader can browse: the engine measured them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from policybench.analysis.caveats import control_sentence
from policybench.analysis.explain import default_behaviour
from policybench.analysis.results import Results
from policybench.analysis.summary import without_baseline
from policybench.model.values import counted
from policybench.report.labels import processes_and_rounds
from policybench.report.presenters.base import Presenter, presenter_of, threshold_sentence
from policybench.report.text.blocks import Block


@dataclass(frozen=True, eq=False)
class Picture:
    """For the report's first screen: strips of dots, each with a label and its verdicts."""

    strips: list[tuple[str, pd.DataFrame]]
    axis: str
    caption: str = ""


class CellPresenter(Presenter):
    lists_verdicts: ClassVar[bool] = False
    """Whether its cells lie on a grid of axes, so that it has plots and lists its verdicts."""

    def heading(self) -> str:
        measured, planned = self._cell_counts()
        cells = counted(planned, "cell")
        size = f"{measured:,} of {cells}" if measured < planned else cells
        return f"{size}, {processes_and_rounds(self.results.meta.method)}"

    def trust(self) -> list[str]:
        results = self.results
        conditions = self.results.tables.conditions
        is_alone = len(conditions) and (conditions["other_processes"] == 0).fillna(False).all()
        is_unthrottled = conditions["sm_clock_mhz"].notna().any() and not any(
            "throttled" in text or "full clock" in text for text in results.warnings
        )
        return [
            f"{self._scope()}. {threshold_sentence(results)}",
            control_sentence(results.control) if len(results.control) else "",
            "The GPU was never throttled." if is_unthrottled else "",
            "No other process was on the GPU." if is_alone else "",
            self._about_default() if len(results.tables.samples) else "",
        ]

    def safety(self, everything: bool, prefix: str = "") -> Iterator[Block]:
        """Whether one policy serves under all the conditions."""
        return iter(())

    def picture(self) -> Picture | None:
        """In place of a strip for each policy."""
        return None

    def rows_for_rules(self) -> pd.DataFrame | None:
        """The verdicts that general advice may be drawn from."""
        return None

    def listed_rows(self) -> pd.DataFrame:
        """The rows of the summary that the report's table lists."""
        others = without_baseline(self.results.summary)
        return others if len(others) else self.results.summary

    def arm_details(self) -> dict[tuple[int, str], dict[str, Any]]:
        """By cell and policy, more for the report's script to show."""
        return {}

    def command_for_cell(self, row: Any) -> str:
        """One that measures only that cell, and so keeps the trace of its blocks."""
        return ""

    def _scope(self) -> str:
        measured, planned = self._cell_counts()
        rounds = processes_and_rounds(self.results.meta.method)
        return f"{measured:,} of {counted(planned, 'cell')} measured, {rounds}"

    def _cell_counts(self) -> tuple[int, int]:
        return self.results.tables.samples["cell"].nunique(), len(self.results.tables.cells)

    def _about_default(self) -> str:
        results, method = self.results, self.results.meta.method
        cells = results.tables.cells
        samples = results.judged_samples
        samples = samples[~samples["cell"].isin(cells["cell"][cells["status"] == "throttled"])]
        if samples.empty and len(results.judged_samples):
            return "Every cell was throttled, so what DEFAULT behaves like is unclear."
        placement = results.tables.placement
        return default_behaviour(samples, placement, [*method.policy], method.threshold)


def with_cells(parts: Sequence[Results]) -> list[CellPresenter]:
    return [each for each in map(presenter_of, parts) if isinstance(each, CellPresenter)]
