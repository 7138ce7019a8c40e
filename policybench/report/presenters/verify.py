"""What a verified table shows: before, after, and how sure that is."""

import json
import shlex
from collections.abc import Iterator
from textwrap import shorten

import pandas as pd

from policybench.analysis.judges.verify import VerifiedResults
from policybench.model.values import counted
from policybench.report.labels import short_gpu
from policybench.report.presenters.base import Presenter, Reproduction
from policybench.report.presenters.reproduce import command_line, option_flags
from policybench.report.text.blocks import Block
from policybench.report.text.dot_chart import Dot, DotChart
from policybench.report.text.export import markdown_text, to_markdown
from policybench.report.text.views import intervals
from policybench.store.folders import POLICY_TABLE


class VerifyPresenter(Presenter):
    results: VerifiedResults
    question = "A policy table for"
    has_cells = False
    terms = "policy", "policy table", "ratio", "verdict"

    def advice(self) -> Iterator[Block]:
        yield Block(
            self._headline(), "error" if self.results.outcome["verdict"] == "slower" else "strong"
        )
        yield Block(self._figure_name(), table=self._view())

    def full_advice(self) -> Iterator[Block]:
        yield from self.advice()
        pairs = self.results.tables.own["pairs"]
        rows = [
            (label, [Dot(each, style, f"{each:g}") for each in pairs[side]])
            for label, side, style in (("before", "before", "same"), ("after", "after", "faster"))
        ]
        caption = "A dot is one run of the program: before is without the table, and after with it."
        yield Block(chart=DotChart(caption, self._figure_name(), rows))

    def report_advice(self) -> Iterator[Block]:
        yield Block(shlex.join(self.results.meta.verification.command), "code")
        yield from self.full_advice()
        if self.results.path and (path := self.results.path / POLICY_TABLE).is_file():
            table = Block(path.read_text("utf-8", "replace"), "code")
            yield Block(f"The policy table. Save it as {POLICY_TABLE}", inside=[table])

    def exported(self) -> pd.DataFrame:
        outcome = self.results.outcome.items()
        return self.results.summary.assign(**{f"verified_{name}": each for name, each in outcome})

    def reproduction(self) -> Reproduction:
        meta, settings = self.results.meta, self.results.meta.verification
        options = {key: getattr(settings, key) for key in ("metric", "higher_is_better", "runs")}
        flags = option_flags({**options, "threshold": meta.method.threshold})
        return command_line("verify", [POLICY_TABLE, *flags, "--", *settings.command])

    def heading(self) -> str:
        return shorten(shlex.join(self.results.meta.verification.command), 100)

    def scope(self) -> str:
        return f"{counted(self.results.outcome['pairs'], 'pair')} of runs, in shuffled order"

    def baseline_sentence(self) -> str:
        return "The baseline is the program by itself, with nothing preloaded."

    def markdown(self) -> str:
        """For a pull request."""
        command = markdown_text(shlex.join(self.results.meta.verification.command))
        about = (
            f"{markdown_text(self._figure_name())}. Measured with policybench verify on "
            f"the {markdown_text(short_gpu(self.results.gpu))}, in {self.scope()}, of: {command}"
        )
        warnings = [f"> {markdown_text(each)}\n" for each in self.results.warnings]
        return "\n".join(
            [f"**{self._headline()}**\n", to_markdown(self._view()), f"{about}\n", *warnings]
        )

    def json(self) -> str:
        results, settings = self.results, self.results.meta.verification
        document = {
            **results.outcome,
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
        outcome, threshold = self.results.outcome, self.results.meta.method.threshold
        if outcome["verdict"] == "same":
            return f"The table makes no difference: less than {threshold * 100:g}% either way."
        if outcome["verdict"] == "unclear":
            pairs = counted(outcome["pairs"], "pair")
            return f"It is unclear after {pairs} of runs. Raise --runs, or use a steadier --metric."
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
        return f"The program's own figure, {settings.metric} ({better} is better)"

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
