"""What the screen and the report ask of a run. Each kind of run answers in a subclass."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import pandas as pd

from policybench.analysis.results import Results
from policybench.model.policy_table import table_text
from policybench.report.labels import distinguishing_axes, phrase
from policybench.report.text.blocks import Block
from policybench.report.text.views import verdict_view

Detail = Literal["screen", "all", "page"]
"""One screen, everything for `--all`, or everything for a reader who has only the report."""


@dataclass(frozen=True)
class Reproduction:
    """How to measure a run again: a command or a call, and the spec that it names, if any."""

    command: str
    spec: str | None = None


class Presenter(ABC):
    """Its sections are `heading`, `answer`, `trust`, `next_steps` and `reproduction`."""

    terms: ClassVar[Sequence[str]] = ("cell", "wave", "ratio", "verdict", "baseline", "control")
    """Those of `TERMS` that its report uses."""
    question: ClassVar[str] = "Which policy for"
    """The start of its report's title."""

    def __init__(self, results: Results) -> None:
        self.results = results

    @abstractmethod
    def heading(self) -> str:
        """What was measured, in a few words."""

    @abstractmethod
    def answer(self, detail: Detail) -> Iterator[Block]:
        """What to do, how much it gives, and why."""

    def trust(self) -> list[str]:
        """How it was measured, and what its baseline is. That comes last, for `explain`."""
        return []

    def next_steps(self) -> Iterator[Block]:
        """The commands that the screen ends with."""
        return iter(())

    @abstractmethod
    def reproduction(self) -> Reproduction: ...

    @property
    def has_failed(self) -> bool:
        """Whether the command that made the run exits with 1."""
        return bool((self.results.tables.cells["status"] == "failed").any())

    def exported(self) -> pd.DataFrame:
        """For `show --format csv` and `json`: the summary, and perhaps more columns."""
        return self.results.summary

    def markdown(self) -> str | None:
        """In place of the table of verdicts, for `show --format markdown`."""
        return None

    def cell_name(self, row: Any, axes: Sequence[str]) -> str:
        """In words. `axes` are those that tell it from the other cells."""
        return phrase(row, axes)

    def cell_figures(self, cell: int) -> Iterator[Block]:
        rows = self.results.summary[self.results.summary["cell"] == cell]
        view = verdict_view(rows, distinguishing_axes(self.results.tables.cells))
        yield Block(f"Cell {cell}", table=view.assign(verdict=rows["verdict"] + rows["reason"]))


def presenter_of(results: Results) -> Presenter:
    return pkgutil.resolve_name(results.meta.presenter)(results)


def policy_table_blocks(results: Results) -> list[Block]:
    if not results.policy_table:
        return []
    text = table_text(results.policy_table, results.table_note)
    return [Block(text, "code", forms={"policies.toml": text})]


def threshold_sentence(results: Results) -> str:
    return (
        "Faster or slower means that the whole 95% interval shows a difference of over "
        f"{results.meta.method.threshold * 100:g}%."
    )
