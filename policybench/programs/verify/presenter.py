"""What a verified table shows: before, after, and how sure that is."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from textwrap import shorten

import pandas as pd

from policybench.model.commands import command_to_copy, shell_line
from policybench.model.values import counted
from policybench.programs.verify.judge import VerifiedResults
from policybench.programs.verify.sequential import pairs_needed
from policybench.report.chart import dot, strip_chart
from policybench.report.labels import short_gpu
from policybench.report.presenters.base import Detail, Presenter, Reproduction, threshold_sentence
from policybench.report.presenters.reproduce import command_line, option_flags
from policybench.report.text.blocks import Block
from policybench.report.text.export import markdown_text, to_markdown
from policybench.report.text.views import intervals
from policybench.store.folders import POLICY_TABLE


class VerifyPresenter(Presenter):
    results: VerifiedResults
    question = "A policy table for"
    terms = "policy", "policy table", "ratio", "verdict"

    def answer(self, detail: Detail) -> Iterator[Block]:

        yield Block(self._headline(), "error" if self.results.objection else "strong")
        yield Block(self._figure_name(), table=self._view())
        pairs = self.results.tables.own["pairs"]
        rows = {
            side: [dot(figure, style, f"{figure:g}") for figure in pairs[side]]
            for side, style in (("before", "same"), ("after", "faster"))
        }
        caption = "A dot is one run of the program: before is without the table, and after with it."
        yield Block(chart=strip_chart(caption, self._figure_name(), rows))
        path = (self.results.path or Path()) / POLICY_TABLE
        if detail == "page" and self.results.path and path.is_file():
            table = Block(path.read_text("utf-8", "replace"), "code")
            yield Block(f"The policy table. Save it as {POLICY_TABLE}", inside=[table])
        if detail == "page" and self.results.outcome["verdict"] == "faster":
            words = ["policybench", "apply", POLICY_TABLE, "--"]
            yield Block("To ship it, run the program with the table:")
            yield Block(command_to_copy([*words, *self.results.meta.verification.command]), "code")
            yield Block(
                "To install that command, run `pip install .` in a clone of policybench. For a "
                "machine with no Python, export the table and its library:"
            )
            yield Block(f"policybench apply {POLICY_TABLE} --export FOLDER", "code")

    def exported(self) -> pd.DataFrame:
        outcome = self.results.outcome.items()
        return self.results.summary.assign(**{f"verified_{name}": each for name, each in outcome})

    def reproduction(self) -> Reproduction:
        meta = self.results.meta
        settings = self.results.meta.verification
        options = {key: getattr(settings, key) for key in ("metric", "higher_is_better", "runs")}
        flags = option_flags({**options, "threshold": meta.method.threshold})
        return command_line("verify", [POLICY_TABLE, *flags, "--", *settings.command])

    def heading(self) -> str:
        return shorten(shell_line(self.results.meta.verification.command), 100)

    def _scope(self) -> str:
        return f"{counted(self.results.outcome['pairs'], 'pair')} of runs, in shuffled order"

    def trust(self) -> list[str]:
        return [
            f"{self._scope()}. {threshold_sentence(self.results)}",
            "The baseline is the program by itself, with nothing preloaded.",
        ]

    def markdown(self) -> str:
        """For a pull request."""
        command = markdown_text(shell_line(self.results.meta.verification.command))
        about = (
            f"{markdown_text(self._figure_name())}. Measured with policybench verify on "
            f"the {markdown_text(short_gpu(self.results.gpu))}, in {self._scope()}, of: {command}"
        )
        warnings = [f"> {markdown_text(each)}\n" for each in self.results.warnings]
        return "\n".join(
            [f"**{self._headline()}**\n", to_markdown(self._view()), f"{about}\n", *warnings]
        )

    def json(self) -> str:
        results = self.results
        settings = self.results.meta.verification
        document = {
            **results.outcome,
            "passed": not results.objection,
            "metric": settings.metric,
            "higher_is_better": settings.higher_is_better,
            "threshold": results.meta.method.threshold,
            "command": settings.command,
            "gpu": results.gpu,
            "warnings": results.warnings,
            "run": str(results.path),
        }
        return json.dumps(document, indent=2) + "\n"

    def _headline(self) -> str:
        is_said = self.results.outcome["verdict"] == "slower"
        return self._finding() if is_said else f"{self._finding()} {self.results.objection}".strip()

    def _finding(self) -> str:
        outcome = self.results.outcome
        threshold = self.results.meta.method.threshold
        if outcome["verdict"] == "same":
            return f"The table makes no difference: less than {threshold * 100:g}% either way."
        if outcome["verdict"] == "unclear":
            pairs = counted(outcome["pairs"], "pair")
            needed = pairs_needed(outcome, threshold)
            return (
                f"It is unclear after {pairs} of runs. Try --runs {needed}, or a steadier --metric."
            )
        figure = "figure" if self.results.meta.verification.metric else "wall time"
        change = (
            f"{'rises' if outcome['ratio'] > 1 else 'falls'} by {abs(outcome['ratio'] - 1):.1%}"
        )
        return f"The table makes the program {outcome['verdict']}: its {figure} {change}."

    def _figure_name(self) -> str:
        settings = self.results.meta.verification
        if not settings.metric:
            return "Wall time in seconds"
        better = "higher" if settings.higher_is_better else "lower"
        return f"The program's own figure, {_in_words(settings.metric)} ({better} is better)"

    def _view(self) -> pd.DataFrame:
        outcome = self.results.outcome
        columns = {
            **{
                side: f"{outcome[side]:.{max(4, len(str(int(outcome[side]))))}g}"
                for side in ("before", "after")
            },
            "after / before": f"{outcome['ratio']:.3f}",
            "95% interval": intervals(pd.DataFrame([outcome]), 3)[0],
            "pairs": str(outcome["pairs"]),
            "verdict": outcome["verdict"],
        }
        return pd.DataFrame([columns])


def _in_words(metric: str) -> str:
    """The pattern as the program prints it, with N for the number."""
    text = re.sub(r"(?<!\\)\((?!\?:).*?(?<!\\)\)", "N", metric, count=1)
    text = re.sub(r"\\s[*+]?| [*+]", " ", text).strip("^$")
    is_plain = text not in (metric, "N") and not re.search(r"[\\[*+?|]", text)
    return f'N in "{text}"' if is_plain else "as it prints it"
