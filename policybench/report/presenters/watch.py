"""The screen of a watched program."""

import math
import shlex
from collections.abc import Iterator
from textwrap import shorten

import pandas as pd

from policybench.analysis import program as kinds
from policybench.analysis.judges.watch import WatchedResults
from policybench.model.kinds import Program
from policybench.model.values import counted
from policybench.report.presenters.base import Presenter, Reproduction
from policybench.report.presenters.reproduce import command_line, option_flags
from policybench.report.text.blocks import Block
from policybench.report.text.views import intervals, numbers
from policybench.store.folders import POLICY_TABLE

_GAINS, _OTHERS = 10, 4
_OFTEN_IDLE = 0.9


class WatchPresenter(Presenter):
    results: WatchedResults

    def advice(self) -> Iterator[Block]:
        return _advice(self.results, self.results.meta.program)

    def next_steps(self) -> Iterator[Block]:
        if self.results.policy_table:
            path = self.results.path
            table = shlex.quote(str(path / POLICY_TABLE) if path else "TABLE")
            command = shlex.join(self.results.meta.program.command)
            yield from (Block(), Block("To run the program with the table:"))
            yield Block(f"policybench apply {table} -- {command}", "code")
            yield Block("To check the gain by the program's own time:")
            yield Block(f"policybench verify {table} -- {command}", "code")

    def reproduction(self) -> Reproduction:
        meta = self.results.meta
        options = {key: value for key, value in meta.program.options.items() if value}
        options |= {key: meta.spec[key] for key in ("replicates", "threshold", "seed")}
        return command_line("watch", [*option_flags(options), "--", *meta.program.command])

    def heading(self) -> str:
        program = self.results.meta.program
        statuses = ", ".join(map(str, program.exit_statuses))
        return f"{shorten(shlex.join(program.command), 100)} (exit status {statuses})"

    def scope(self) -> str:
        return self._cells_measured()

    def baseline_sentence(self) -> str:
        return "The baseline is each launch as the program makes it."


def _advice(results: WatchedResults, program: Program) -> Iterator[Block]:
    (record,) = results.meta.kernels.values()
    is_partial = program.options.get("skip") or program.options.get("duration")
    when = " while it was watched" if is_partial else ""
    failure = next(filter(None, program.exit_statuses), None)
    if not record.found_launches():
        yield Block(
            f"No verdict: the program ended with status {failure}, and launched no cluster kernel."
            if failure
            else f"Nothing to gain{when}: the program launched no cluster kernel.",
            "strong",
        )
        return
    if failure and not when:
        when = f" before it ended with status {failure}"
    rows = kinds.outcomes(results, record.found_launches(), program.busy_us)
    yield Block(
        f"Cluster kernels took {_percent(rows['share'].sum())} of all kernels' "
        f"{program.busy_us / 1000:,.1f} ms, in {counted(rows['launches'].sum(), 'launch')} of "
        f"{counted(len(rows), 'shape')}."
    )

    cell_of = dict(zip(*(results.tables.cells[name] for name in ("params", "cell")), strict=True))

    def table(title: str, own: pd.DataFrame, view: pd.DataFrame, most: int = _OTHERS) -> Block:
        cells = [cell_of.get(params) for params in own["params"][:most]]
        return Block(_titled(title, own, most), table=view.head(most), cells=cells)

    def having(outcome: int) -> pd.DataFrame:
        return rows[rows["outcome"] == outcome]

    if len(gains := having(kinds.GAINS).sort_values("saves", ascending=False)):
        view = _view(gains).assign(
            policy=gains["policy"],
            ratio=numbers(gains["ratio"], 2),
            interval=intervals(gains),
            saves=gains["saves"].map(_percent),
        )
        yield from _saving(results, program)
        yield from (table("Gains", gains, view, _GAINS), Block())
    elif results.verdicts.empty:
        yield Block("Nothing was compared, so there is no verdict.", "strong")
    else:
        so_far = " so far" if len(having(kinds.NEEDS_MORE)) else ""
        yield Block(
            f"Nothing to gain{when or so_far}: no other policy is clearly faster.", "strong"
        )

    for outcome, title in (
        (kinds.KEEPS, "Best as they are"),
        (kinds.CANNOT_CARE, "Cannot care, at one block per SM"),
    ):
        if len(own := having(outcome)):
            yield Block(f"{_titled(title, own, None)}: {_names(own)}.")
    if len(own := having(kinds.NEEDS_MORE)):
        yield table("Need more launches", own, _view(own))
    if len(own := having(kinds.LEFT_ALONE)):
        view = _view(own).assign(because=own["left_alone"])
        yield table("Left alone", own, view)
    if len(own := rows[rows["waste"] != ""]):
        view = _view(own)[["kernel", "cluster", "blocks", "share"]].assign(it=own["waste"])
        yield table("Fit the GPU badly", own, view)


def _saving(results: WatchedResults, program: Program) -> Iterator[Block]:
    saving = results.saving
    if math.isnan(saving.low):
        yield Block(f"The table saves {_percent(saving.share)} of all kernels' time.", "strong")
        return
    amount = f"{_percent(saving.share)} ({_percent(saving.low)} to {_percent(saving.high)})"
    if saving.low > 0:
        yield Block(f"The table saves {amount} of the GPU's working time.", "strong")
    else:
        yield Block(
            f"The table's saving is not confirmed: {amount} of the GPU's working time.", "strong"
        )
    yield Block("That is from launches that had no part in choosing the table.")
    if program.work_us < _OFTEN_IDLE * program.span_us:
        working = program.work_us / program.span_us
        most = max(saving.share, 0) * working
        yield Block(
            f"The GPU worked for only {_percent(working)} of the time from the first launch to the "
            f"last, so the clock on the wall can gain at most {_percent(most)}."
        )


def _view(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "kernel": rows["name"],
            "cluster": rows["cluster"],
            "blocks": rows["blocks"],
            "shared": rows["shared_bytes"],
            "launches": rows["launches"],
            "us": numbers(rows["mean_us"], 1),
            "share": rows["share"].map(_percent),
        }
    )


def _titled(title: str, rows: pd.DataFrame, shown: int | None) -> str:
    first = f"; first {shown}" if shown and len(rows) > shown else ""
    share = _percent(rows["share"].sum())
    return f"{title} ({counted(len(rows), 'shape')}, {share} of the time{first})"


def _names(rows: pd.DataFrame) -> str:
    first, *others = rows["name"].unique()
    return first + (f" and {counted(len(others), 'other kernel')}" if others else "")


def _percent(share: float) -> str:
    size = abs(share)
    return f"{share:.{0 if size >= 0.5 else 1 if size >= 0.01 else 2 if size >= 0.001 else 3}%}"
