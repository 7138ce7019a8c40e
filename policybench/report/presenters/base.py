"""What the screen and the report ask of a run. Each kind of run answers in a subclass."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from policybench.analysis.caveats import control_sentence
from policybench.analysis.explain import default_behaviour
from policybench.analysis.results import Results
from policybench.analysis.summary import without_baseline
from policybench.model.policy_table import table_text
from policybench.model.values import counted
from policybench.report.labels import distinguishing_axes, phrase, processes_and_rounds
from policybench.report.text.blocks import Block
from policybench.report.text.views import verdict_view


@dataclass(frozen=True)
class Reproduction:
    """How to measure a run again: a command or a call, and the spec that it names, if any."""

    command: str
    spec: str | None = None


@dataclass(frozen=True, eq=False)
class Picture:
    """For the report's first screen: strips of dots, each with a label and its verdicts."""

    strips: list[tuple[str, pd.DataFrame]]
    axis: str
    caption: str = ""


class Presenter(ABC):
    lists_verdicts: ClassVar[bool] = False
    """Whether its screen lists verdicts and skipped cells without being asked to."""
    has_cells: ClassVar[bool] = True
    """Whether a reader is shown its cells. If not, its advice has all that there is to see."""
    terms: ClassVar[Sequence[str]] = ("cell", "wave", "ratio", "verdict", "baseline", "control")
    """Those of `TERMS` that its report uses."""
    question: ClassVar[str] = "Which policy for"
    """The start of its report's title."""

    def __init__(self, results: Results) -> None:
        self.results = results

    @abstractmethod
    def advice(self) -> Iterator[Block]:
        """The answer, for the screen."""

    @abstractmethod
    def reproduction(self) -> Reproduction: ...

    def heading(self) -> str:
        """What was measured, in a few words."""
        measured, planned = self._cell_counts()
        cells = counted(planned, "cell")
        size = f"{measured:,} of {cells}" if measured < planned else cells
        return f"{size}, {processes_and_rounds(self.results.meta.method)}"

    def scope(self) -> str:
        """The same, for the report."""
        return f"{self._cells_measured()}, {processes_and_rounds(self.results.meta.method)}"

    def control_sentence(self) -> str:
        return control_sentence(self.results.control) if len(self.results.control) else ""

    def baseline_sentence(self) -> str:
        results = self.results
        method, placement = results.meta.method, results.tables.placement
        cells, samples = results.tables.cells, results.judged_samples
        samples = samples[~samples["cell"].isin(cells["cell"][cells["status"] == "throttled"])]
        if samples.empty and len(results.judged_samples):
            return "Every cell was throttled, so what DEFAULT behaves like is unclear."
        return default_behaviour(samples, placement, [*method.policy], method.threshold)

    def full_advice(self) -> Iterator[Block]:
        """The answer with nothing left out, for `--all` and for the report."""
        return self.advice()

    def next_steps(self) -> Iterator[Block]:
        """The commands that the screen ends with."""
        return iter(())

    def report_advice(self) -> Iterator[Block]:
        """The answer, for a reader who has only the page."""
        yield from self.full_advice()
        yield from self.next_steps()
        yield from self._policy_table()

    def exported(self) -> pd.DataFrame:
        """For `show --format csv` and `json`: the summary, and perhaps more columns."""
        return self.results.summary

    def trust_sentences(self) -> list[str]:
        results, threshold = self.results, self.results.meta.method.threshold
        conditions = results.tables.conditions.reindex(columns=["throttled", "other_processes"])
        is_alone = len(conditions) and (conditions["other_processes"] == 0).fillna(False).all()
        is_unthrottled = results.tables.conditions["sm_clock_mhz"].notna().any() and not any(
            "throttled" in text or "full clock" in text for text in results.warnings
        )
        return [
            f"{self.scope()}. Faster or slower means that the whole 95% interval shows a "
            f"difference of over {threshold * 100:g}%.",
            self.control_sentence(),
            self.baseline_sentence() if len(results.tables.samples) else "",
            "The GPU was never throttled." if is_unthrottled else "",
            "No other process was on the GPU." if is_alone else "",
        ]

    def cell_name(self, row: Any, axes: Sequence[str]) -> str:
        """In words. `axes` are those that tell it from the other cells."""
        return phrase(row, axes)

    def cell_figures(self, cell: int) -> Iterator[Block]:
        rows = self.results.summary[self.results.summary["cell"] == cell]
        view = verdict_view(rows, distinguishing_axes(self.results.tables.cells))
        yield Block(f"Cell {cell}", table=view.assign(verdict=rows["verdict"] + rows["reason"]))

    def command_for_cell(self, row: Any) -> str:
        """One that measures only that cell, and so keeps the trace of its blocks."""
        return ""

    def markdown(self) -> str | None:
        """In place of the table of verdicts, for `show --format markdown`."""
        return None

    def safety(self, everything: bool, prefix: str = "") -> Iterator[Block]:
        """Whether one policy serves under all the conditions."""
        return iter(())

    def picture(self) -> Picture | None:
        """In place of a strip for each policy."""
        return None

    def rows_for_rules(self) -> pd.DataFrame | None:
        """The verdicts that general advice may be drawn from."""
        return None

    def notes(self) -> list[str]:
        return []

    def heatmap_rows(self) -> pd.DataFrame:
        """The rows of the summary whose cells lie on a grid of axes."""
        return self.results.summary[:0]

    def listed_rows(self) -> pd.DataFrame:
        """The rows of the summary that the report's table lists."""
        others = without_baseline(self.results.summary)
        return others if len(others) else self.results.summary

    def arm_details(self) -> dict[tuple[int, str], dict[str, Any]]:
        """By cell and policy, more for the report's script to show."""
        return {}

    def _policy_table(self) -> Iterator[Block]:
        if rules := self.results.policy_table:
            text = table_text(rules, self.results.table_note)
            yield Block(text, "code", forms={"policies.toml": text})

    def _cell_counts(self) -> tuple[int, int]:
        return self.results.tables.samples["cell"].nunique(), len(self.results.tables.cells)

    def _cells_measured(self) -> str:
        measured, planned = self._cell_counts()
        return f"{measured:,} of {counted(planned, 'cell')} measured"


def presenter_of(results: Results) -> Presenter:
    return pkgutil.resolve_name(results.meta.presenter)(results)
