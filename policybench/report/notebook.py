"""Compact summaries for Jupyter."""

from typing import TYPE_CHECKING

from policybench.report.blocks import Block
from policybench.report.comparison import Outcome, sections
from policybench.report.screen import run_screen
from policybench.report.templating import render

if TYPE_CHECKING:
    from policybench.run import Run


def run_html(run: "Run") -> str:
    return render("notebook.html", blocks=list(run_screen(run)))


def comparison_html(outcome: Outcome) -> str:
    blocks = [Block(outcome.headline, "strong")]
    blocks += [Block(title, table=view) for title, view in sections(outcome, 6)]
    blocks += [Block(f"Warning: {warning}", "warning") for warning in outcome.warnings]
    return render("notebook.html", blocks=blocks)
