"""What a run of two versions shows: the comparison, with the worst series first."""

from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from policybench.api.run import Run
from policybench.model.values import counted
from policybench.report.chart import dot, strip_chart
from policybench.report.labels import distinguishing_axes, phrase, processes_and_rounds
from policybench.report.presenters.base import Detail, Presenter, Reproduction
from policybench.report.presenters.reproduce import command_line, option_flags
from policybench.report.text.blocks import Block
from policybench.tracking.compare import compare
from policybench.tracking.screens import Outcome, comparison_markdown, sections
from policybench.tracking.versions.judge import PairedResults
from policybench.tracking.versions.kind import IDENTICAL

_COLOURS = {"regressed": "slower", "improved": "faster"}


class PairedPresenter(Presenter):
    results: PairedResults
    question = "What a change does to"
    terms = "version", "series", "ratio"

    @cached_property
    def outcome(self) -> Outcome:
        return compare(Run((self.results,))).outcome()

    @property
    def has_failed(self) -> bool:
        return not self.outcome.passed

    def heading(self) -> str:
        pairing = self.results.meta.pairing
        commit = f" ({pairing.commit[:10]})" * (pairing.commit not in ("", pairing.against))
        return f"against {pairing.against}{commit}"

    def answer(self, detail: Detail) -> Iterator[Block]:
        outcome = self.outcome
        yield Block(outcome.headline, "strong" if outcome.passed else "error")
        identical = (self.results.tables.cells["cause"] == IDENTICAL).sum()
        if identical:
            cells = counted(identical, "cell")
            yield Block(f"Not timed, as their machine code and launch are the same: {cells}.")
        if outcome.table["ratio"].notna().any():
            yield Block(outcome.sensitivity)
        most = 6 if detail == "screen" else None
        for place, (title, view) in enumerate(sections(outcome, most)):
            brief = [Block(f"{title}: see `policybench show --all`.")] if place else []
            if title == "Unchanged" and detail == "page":
                yield Block(title, inside=[Block("Each series", table=view)])
            else:
                yield Block(title, table=view, drop_priority=2 * bool(place), instead=brief)
        rows = outcome.table.dropna(subset="ratio")
        axes = [*distinguishing_axes(rows), "policy"]
        strips = {
            str(kernel): [
                dot(row["ratio"], _COLOURS.get(row["status"], "same"), phrase(row, axes))
                for row in of_kernel.to_dict("records")
            ]
            for kernel, of_kernel in rows.groupby("kernel", sort=False)
        }
        if strips:
            caption = "A dot is a series. Orange has regressed, and blue has improved."
            within = [1 - outcome.threshold, 1 + outcome.threshold]
            yield Block(chart=strip_chart(caption, "new time over the base's", strips, within))

    def trust(self) -> list[str]:
        results = self.results
        imports = results.tables.own["versions"].drop_duplicates("version").query("imports != ''")
        proofs = [
            f"The {row.version} processes imported these from their own tree, and nothing from "
            f"the other: {', '.join(row.imports.splitlines()[:10])}."
            for row in imports.itertuples()
        ]
        turns = "Their processes alternated" if proofs else "They took turns in the same rounds"
        return [
            f"{processes_and_rounds(results.meta.method)}. A series has regressed if its whole 95% "
            f"interval is over {self.outcome.threshold * 100:g}% slower, and stands out among all.",
            *proofs,
            f"The baseline is the base version. {turns}, on one card and with the same input.",
        ]

    def exported(self) -> pd.DataFrame:
        return self.outcome.table

    def markdown(self) -> str:
        return comparison_markdown(self.outcome)

    def reproduction(self) -> Reproduction:
        meta = self.results.meta
        against = meta.pairing.commit or meta.pairing.against
        given = {key.replace("params", "param"): key.upper() for key in meta.pairing.overridden}
        flags = option_flags({**given, "seed": meta.method.seed})
        return command_line("sweep", ["SPEC.toml", "--against", against, *flags])
