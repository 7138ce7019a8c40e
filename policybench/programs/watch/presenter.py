"""A watched program: what it can gain, what to change, where its time goes, and what is open."""

import math
import os
import shlex
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from policybench.analysis.caveats import control_sentence
from policybench.analysis.statistics.core import DIFFERENT
from policybench.model.commands import command_to_copy, shell_line
from policybench.model.symbols import (
    demangled,
    distinct_names,
    readable_name,
    short_name,
    shortened,
)
from policybench.model.values import counted
from policybench.programs.watch import shares
from policybench.programs.watch.judge import WatchedResults
from policybench.programs.watch.launch_advice import launch_advice
from policybench.programs.watch.rule_blocks import band_chart, rule_blocks
from policybench.report.labels import distinguishing_axes, percent
from policybench.report.presenters.base import (
    Detail,
    Presenter,
    Reproduction,
    policy_table_blocks,
    threshold_sentence,
)
from policybench.report.presenters.reproduce import command_line, option_flags
from policybench.report.text.blocks import Block
from policybench.report.text.export import markdown_text, to_markdown
from policybench.report.text.views import full_view, numbers
from policybench.store.folders import POLICY_TABLE

_MOST_KERNELS, _MOST_ADVICE, _NAME_WIDTH = 4, 3, 40
_OFTEN_IDLE = 0.9
_LEAST_AT_STAKE = 0.005


class WatchPresenter(Presenter):
    results: WatchedResults
    question = "What policies can do for"
    terms = "policy", "shape", "band", "wave", "ratio", "working time", "policy table"

    def answer(self, detail: Detail) -> Iterator[Block]:
        everything = detail != "screen"
        yield from self._saving() if self.results.policy_table else self._no_saving()
        yield from rule_blocks(self.results, self.names, everything)
        if detail == "page" and self.results.policy_table:
            table = policy_table_blocks(self.results)
            yield Block(f"The policy table. Save it as {POLICY_TABLE}", inside=table)
            yield from self._commands(POLICY_TABLE)
        if self.results.meta.program.has_gaps:  # all that follows is about shares of the whole
            return
        yield from self._worth_trying(everything)
        yield from self._time_by_kernel() if everything else self._costliest_kernels()
        yield from self._not_judged(everything)

    def next_steps(self) -> Iterator[Block]:
        path = self.results.path
        yield from self._commands(str(path / POLICY_TABLE) if path else "TABLE")
        program = self.results.meta.program
        yield from (Block(f"Error: {text}", "error") for text in program.not_captured)
        for spec in program.captured:
            spec = shlex.quote(os.path.normpath((path or Path()) / spec))
            yield Block(
                "The captured launches hold the program's data. Do what the comments in their spec "
                "say, and then run:"
            )
            yield Block(f"policybench tune {spec}", "code")

    def reproduction(self) -> Reproduction:
        return self._watch_command(self.results.meta.spec["replicates"], "threshold", "seed")

    def heading(self) -> str:
        program = self.results.meta.program
        statuses = ", ".join(map(str, program.exit_statuses)) or "unknown"
        ending = "" if set(program.exit_statuses) == {0} else f" (exit status {statuses})"
        return shortened(shell_line(program.command), 44) + ending

    def exported(self) -> pd.DataFrame:
        names = {"count": "launches", "share": "share_of_time", "outcome": "finding"}
        names |= {name: f"band_{name}" for name in ("ratio", "ratio_low", "ratio_high", "verdict")}
        shapes = self._shapes[["params", "symbol", *names]].rename(columns=names)
        rows = self.results.summary
        is_untried = rows["time_us"].isna() & rows["cell"].isin(rows["cell"][rows["time_us"] > 0])
        return rows[~is_untried].merge(shapes.astype({"params": str}), "left", "params")

    def markdown(self) -> str:
        """The saving and the rules, above the verdict of each shape."""
        headline = self._saving() if self.results.policy_table else self._no_saving()
        blocks = [*headline, *rule_blocks(self.results, self.names, everything=True)]
        lines = [markdown_text(each.text) for each in blocks if each.text and each.style != "code"]
        rows = self.results.verdicts
        rows = rows.assign(params=rows["params"].map(self._kernel_names))
        table = to_markdown(full_view(rows, distinguishing_axes(self.results.tables.cells)))
        warnings = [f"> {markdown_text(each)}" for each in self.results.warnings]
        return "\n\n".join([*lines, *warnings, table])

    def cell_name(self, row: Any, axes: Sequence[str]) -> str:
        return f"{self._kernel_names[row['params']]}, {counted(row['blocks'], 'block')}"

    def cell_figures(self, cell: int) -> Iterator[Block]:
        row = self.results.tables.cells.set_index("cell").loc[cell]
        yield Block(f"Cell {cell}: {self.cell_name(row, ())}")
        yield from self._shapes_table(self._shapes[self._shapes["params"] == row["params"]])

    def trust(self) -> list[str]:
        results = self.results
        shapes = counted(len(self._shapes), "shape")
        runs = counted(results.meta.method.replicates, "run")
        held_out = (
            "The saving and its interval are from launches that had no part in choosing the table."
        )
        has_false_alarm = results.control["verdict"].isin(DIFFERENT).any()
        return [
            f"Cluster launches of {shapes} were watched, in {runs} of the program. "
            f"{threshold_sentence(results)}",
            control_sentence(results.control) if has_false_alarm else "",
            held_out if results.policy_table else "",
            "No other process was seen on the GPU." if results.meta.program.was_alone else "",
            "The GPU's clocks were not read, so throttling would have gone unnoticed.",
            "The baseline is each launch as the program makes it.",
        ]

    def _saving(self) -> Iterator[Block]:
        saving = self.results.saving
        program = self.results.meta.program
        if program.has_gaps:
            yield Block(f"The rules' saving was not measured. {program.notes[0]}", "strong")
            return
        if math.isnan(saving.low):
            yield Block(f"These rules save {percent(saving.share)} of all kernels' time.", "strong")
            return
        interval = f"95% interval: {percent(saving.low)} to {percent(saving.high)}"
        claim = "These rules save" if saving.low > 0 else "The rules' saving is not confirmed:"
        if saving.is_traced:
            claim = f"Under tracing, {claim.lower()}"
        yield Block(
            f"{claim} {percent(saving.share)} of the GPU's working time ({interval}).", "strong"
        )
        caveats = []
        if saving.is_traced:
            caveats.append("The program itself may gain less.")
        gaining = self._shapes["launch"][self._shapes["outcome"] == shares.GAINS]
        if any(launch.in_graphs < launch.count / 2 for launch in gaining):
            caveats.append("`apply` adds host time; code adds none.")
        if caveats:
            yield Block(" ".join(caveats))
        if program.work_us < _OFTEN_IDLE * program.span_us:
            working = program.work_us / program.span_us
            yield Block(
                f"The GPU worked for only {percent(working)} of the run, "
                "so wall time can fall by at most "
                f"{percent(max(saving.share, 0) * working)}."
            )

    def _no_saving(self) -> Iterator[Block]:
        program = self.results.meta.program
        outcomes = self._shapes["outcome"]
        failure = next(filter(None, program.exit_statuses), None)
        if program.options.get("skip") or program.options.get("duration") or program.notes:
            when = " while it was watched"
        else:
            when = f" before it ended with status {failure}" if failure else ""
        is_judged = outcomes.isin([shares.KEEPS, shares.ONE_PER_SM])
        if program.has_gaps or (outcomes.empty and program.notes):
            text = f"Not measured in full, and no gain was found in the rest. {program.notes[0]}"
        elif outcomes.empty and failure:
            text = (
                f"Not measured: the program ended with status {failure} before any cluster launch."
            )
        elif outcomes.empty and program.is_partial:
            text = (
                "Not measured in full: no cluster kernel was launched in the part that was seen. "
                "A long run is watched only now and then, and a killed process loses its last "
                "launches. Use --skip to begin where cluster kernels do."
            )
        elif outcomes.empty:
            text = f"Nothing to gain{when}: the program launched no cluster kernel."
        elif not is_judged.any():
            text = "Not measured: no cluster launch has a verdict."
        elif self._shapes["share"][~is_judged].sum() >= _LEAST_AT_STAKE:
            share = self._shapes["share"][is_judged].sum() / self._shapes["share"].sum()
            text = f"Nothing to gain in the {percent(share)} of cluster time that has a verdict."
        else:
            text = f"Nothing to gain{when}: no other policy is clearly faster."
        yield Block(text, "strong")
        causes = {
            shares.ONE_PER_SM: "runs at one block per SM, where no policy has been seen to matter",
            shares.KEEPS: "was measured as a tie, or as slower under the other policy",
        }
        for outcome, cause in causes.items() if text.startswith("Nothing") else ():
            if share := self._shapes["share"][outcomes == outcome].sum():
                yield Block(f"{percent(share)} of all kernels' time {cause}.")

    def _commands(self, table: str) -> Iterator[Block]:
        if self.results.policy_table:
            command = self.results.meta.program.command
            yield Block("To use the table, and to check it (REGEX finds the program's own timing):")
            for name, *flags in (["apply"], ["verify", "--metric", "REGEX"]):
                words = ["policybench", name, table, *flags, "--", *command]
                yield Block(command_to_copy(words), "code")

    def _worth_trying(self, everything: bool) -> Iterator[Block]:
        found = launch_advice(self._shapes)
        actionable = [each for each in found if not each.is_closed]
        if actionable:
            yield Block(drop_priority=4)
            yield Block("Worth trying (estimated, not measured)", "strong")
        for place, each in enumerate(actionable if everything else actionable[:_MOST_ADVICE]):
            stake = f"Could save up to {percent(each.at_stake)}"
            name = self.names[each.symbol]
            more = counted(each.shapes - 1, "other shape")
            others = f" The same goes for {more}." if each.shapes > 1 else ""
            brief = (
                [] if place else [Block(f"{stake}: {shortened(name, _NAME_WIDTH)}. {each.text}")]
            )
            yield Block(f"{stake}: {name}. {each.text}{others}", drop_priority=5, instead=brief)
        wave = next((each for each in actionable if each.loses_a_wave), None)
        if wave and not (self.results.meta.program.captured):
            words = ["policybench", "watch", "--capture", _as_pattern(wave.symbol), "--"]
            yield Block("To measure other cluster sizes on the program's own data, begin with:")
            yield Block(command_to_copy([*words, *self.results.meta.program.command]), "code")
        closed = [each for each in found if each.is_closed]
        if closed:
            share = percent(sum(each.at_stake for each in closed))
            yield Block(
                f"In closed vendor libraries, {counted(len(closed), 'kernel')} may lose up to "
                f"{share} of the time to a nearly empty wave.",
                inside=[Block(f"{self.names[e.symbol]}. {e.text}") for e in closed if everything],
                drop_priority=5,
            )

    def _costliest_kernels(self) -> Iterator[Block]:
        rows = self.kernels.head(_MOST_KERNELS)
        view = pd.DataFrame(
            {
                "kernel": [shortened(self.names[each], _NAME_WIDTH) for each in rows["symbol"]],
                "launches": [f"{count:,}" for count in rows["count"]],
                "share": rows["share"].map(percent),
                "finding": rows["outcome"],
            }
        )
        count = len(self.kernels)
        first = f"; first {len(rows)} of {count}" if count > len(rows) else ""
        if len(rows):
            top = view.iloc[0]
            line = Block(f"Costliest of {count:,}: {top['kernel']}, {top['share']} of the time.")
            yield Block(self._time_title(first), table=view, drop_priority=2, instead=[line])

    def _time_by_kernel(self) -> Iterator[Block]:
        yield Block()
        yield Block(self._time_title(), "strong")
        for row in self.kernels.itertuples():
            yield Block(
                f"{percent(row.share)} {self.names[row.symbol]}: "
                f"{counted(row.count, 'launch')}, {row.outcome}",
                share=row.share,
                inside=[Block(demangled(row.symbol), "name"), *self._shapes_of(row.symbol)],
            )
        rest = 1 - self.kernels["share"].sum()
        if rest >= _LEAST_AT_STAKE:
            yield Block(f"{percent(rest)} went to other kernels without clusters.")

    def _time_title(self, more: str = "") -> str:
        total_ms = self.results.meta.program.busy_us / 1000
        share = self._shapes["share"].sum()
        return f"Time by kernel ({total_ms:,.1f} ms, {percent(share)} of it in clusters{more})"

    def _shapes_of(self, symbol: str) -> Iterator[Block]:
        bands = self.results.bands
        for line in bands["line"][bands["symbol"] == symbol].unique():
            chart = band_chart(self.results, line, self.names)
            if chart:
                yield Block(chart=chart)
        yield from self._shapes_table(self._shapes[self._shapes["symbol"] == symbol])

    def _shapes_table(self, rows: pd.DataFrame) -> Iterator[Block]:
        rows = rows.sort_values(["cluster", "shared_bytes", "blocks"])
        is_known = rows["outcome"].isin([shares.GAINS, shares.KEEPS])
        view = pd.DataFrame(
            {
                "blocks": rows["blocks"],
                "finding": rows["outcome"],
                "cluster": rows["cluster"],
                "shared": rows["shared_bytes"],
                "launches": rows["count"],
                "us now": numbers(rows["base_us"], 1),
                "us if changed": numbers((rows["base_us"] * rows["ratio"]).where(is_known), 1),
            }
        )
        if len(rows):
            order = ["blocks", "us now", "us if changed", "finding", "launches"]
            view = view[
                [*order, *(name for name in ("cluster", "shared") if view[name].nunique() > 1)]
            ]
            other = " or ".join(rows["policy"].dropna().unique()) or "another policy"
            title = f"Its times now, and if changed to {other} (pooled over neighbouring grids)"
            if not is_known.any():
                title = "Its times"
                view = view.drop(columns="us if changed")
            yield Block(title, table=view)

    def _not_judged(self, everything: bool) -> Iterator[Block]:
        def amount(rows: pd.DataFrame) -> str:
            return f"{counted(len(rows), 'shape')} ({percent(rows['share'].sum())} of the time)"

        def kernels(rows: pd.DataFrame) -> str:
            names = [*dict.fromkeys(self.names[symbol] for symbol in rows["symbol"])]
            return ", ".join(names) if everything else shortened(", ".join(names), _NAME_WIDTH)

        left_alone = self._shapes[self._shapes["outcome"] == shares.LEFT_ALONE]
        lines = [
            Block(f"Left alone: {amount(group)} of {kernels(group)}, as {reason}.")
            for reason, group in left_alone.groupby("left_alone", sort=False)
        ]
        waiting = self._shapes[self._shapes["outcome"] == shares.NEEDS_MORE]
        found = shares.still_open(self.results, self._shapes)
        stake = percent(found.at_stake)
        verdict = f"No verdict yet: {amount(waiting)}, which could save at most {stake}."
        if found.at_stake >= _LEAST_AT_STAKE:
            replicates = min(found.times_longer * self.results.meta.spec["replicates"], 1000)
            brief = f"Shapes with no verdict yet could save {stake}. Use --replicates={replicates}."
            longer = f"Watch about {found.times_longer:,} times as long:"
            lines += [
                Block(f"{verdict} {longer}", drop_priority=3, instead=[Block(brief)]),
                Block(self._watch_command(replicates).command, "code", drop_priority=3),
            ]
        elif everything and len(waiting):
            lines.append(Block(f"{verdict} That is too little to watch again for."))
        yield from [Block(drop_priority=4), *lines] if lines else []

    def _watch_command(self, replicates: int, *settings: str) -> Reproduction:
        meta = self.results.meta
        options = {
            key: value
            for key, value in meta.program.options.items()
            if value and not key.startswith("capture")
        }
        options |= {"replicates": replicates} | {key: meta.spec[key] for key in settings}
        return command_line("watch", [*option_flags(options), "--", *meta.program.command])

    @cached_property
    def _shapes(self) -> pd.DataFrame:
        return shares.shapes(self.results)

    @cached_property
    def _kernel_names(self) -> dict[str, str]:
        """By a cell's `params`."""
        return {row.params: self.names[row.symbol] for row in self._shapes.itertuples()}

    @cached_property
    def kernels(self) -> pd.DataFrame:
        return shares.kernels(self.results, self._shapes)

    @cached_property
    def names(self) -> dict[str, str]:
        return distinct_names(self.kernels["symbol"])


def _as_pattern(symbol: str) -> str:
    """A part of the symbol that a reader can recognize."""
    name = readable_name(symbol).partition("<")[0]
    return name if name in symbol else short_name(symbol)
