"""The first screen: a rule for built-in kernels, and for a user's code what to change."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from policybench.analysis import rules
from policybench.analysis.results import Results, stacked
from policybench.analysis.verdicts import as_judged
from policybench.model.values import counted
from policybench.report.html.links import CellNames, Link
from policybench.report.labels import phrase, short_gpu, value_label
from policybench.report.presenters.base import presenter_of
from policybench.report.text.blocks import Block

_MOST_EXCEPTIONS, _MOST_STRIPS = 3, 14
_VERBS = {
    rules.USE: "Use",
    rules.AVOID: "Avoid",
    rules.SKIP: "Do not bother",
    rules.OTHER: "Measure",
}


@dataclass(frozen=True)
class Line:
    lead: str
    parts: list[str | Link]


@dataclass
class Answer:
    lines: dict[str, list[Line]] = field(default_factory=dict)
    """The rules' lines, by kind of advice."""
    own: list[tuple[str, list[Block]]] = field(default_factory=list)
    """For each run of a user's code, its GPU and its advice."""
    strips: list[dict[str, Any]] = field(default_factory=list)
    """The picture's rows: a label, and dots of a cell, a ratio, a verdict and a policy."""
    axis: str = ""
    caption: str = ""
    notes: list[str] = field(default_factory=list)


def answer(parts: Sequence[Results], names: CellNames) -> Answer:
    presenters, found = [presenter_of(part) for part in parts], Answer()
    for part, presenter in zip(parts, presenters, strict=True):
        if blocks := with_links(presenter.report_advice(), part, names):
            found.own.append((short_gpu(part.gpu), blocks))
    general = [rows for each in presenters if (rows := each.rows_for_rules()) is not None]
    if general and len(rows := stacked(general)):
        _add_rules(found, rows, names)
    pictures = [each.picture() for each in presenters]
    if not found.strips and all(pictures) and (picture := pictures[0]):
        found.strips = [_strip(label, own, names) for label, own in picture.strips]
        found.axis, found.caption = picture.axis, picture.caption
    elif not found.strips:
        judged = stacked(as_judged(part.verdicts) for part in parts)
        found.strips = [
            _strip(f"{policy} against {baseline}", own, names)
            for (policy, baseline), own in judged.groupby(["policy", "baseline"])
        ]
    found.notes = [*dict.fromkeys(note for each in presenters for note in each.notes())]
    if (verdicts := [v for part in parts for v in part.verdicts["verdict"]]) and set(verdicts) == {
        "unclear"
    }:
        found.notes.append("No verdict is clear, so these runs favour no policy.")
    found.strips = found.strips[:_MOST_STRIPS]
    found.axis = found.axis or "time over the baseline's (under 1 is faster)"
    return found


def _add_rules(found: Answer, rows: pd.DataFrame, names: CellNames) -> None:
    found.lines = {kind: [] for kind in (rules.USE, rules.AVOID, rules.SKIP, rules.OTHER)}
    pairs = [own for _, own in rows.groupby(["policy", "baseline"])]
    differing = [own for own in pairs if own["verdict"].isin(["faster", "slower"]).any()]

    def subject(own: pd.DataFrame) -> str:
        policy, baseline = own.iloc[0][["policy", "baseline"]]
        return (
            policy if set(rows["baseline"]) == {"DEFAULT"} else f"{policy} in place of {baseline}"
        )

    for own in differing:
        policy, baseline = own.iloc[0][["policy", "baseline"]]
        for rule in (each := rules.rules(own)):
            where = _where(rule, is_alone=len(each) == 1)
            is_limited = rule.has_exceptions and rule.advice == rules.USE
            lead = f"{subject(own)} {where}{', except as below' if is_limited else ''}."
            found.lines[rule.advice].append(Line(lead, [*_evidence(rule, names)]))
            named = f" {subject(own)}" if len(differing) > 1 else ""
            label = f"{_VERBS[rule.advice]}{named} {where}"
            found.strips.append(_strip(label, rule.rows, names))
        if len(differing) == 1:
            found.axis = f"time under {policy} over {baseline}'s"
    for own in (own for own in pairs if not any(own is each for each in differing)):
        policy, baseline = own.iloc[0][["policy", "baseline"]]
        same = (own["verdict"] == "same").sum()
        kind = rules.SKIP if same >= len(own) / 2 else rules.OTHER
        text = f"It never clearly differed from {baseline}. {_tally(own).capitalize()}."
        found.lines[kind].append(Line(f"{subject(own)} anywhere.", [text]))


def _where(rule: rules.Rule, is_alone: bool) -> str:
    if not rule.tests:
        return (
            "anywhere else" if rule.advice == rules.OTHER and not is_alone else "in all these cells"
        )
    return ", ".join(map(_test_words, rule.tests))


def _test_words(test: rules.Test) -> str:
    value = value_label(test.column, test.value)
    bound = {"is": "", "at least": " or more", "at most": " or fewer"}[test.relation]
    blocks = "block" if value == "1" and not bound else "blocks"
    return {
        rules.WAVES_SAVED: "where it saves a wave",
        "kernel": f"for {value}",
        "gpu": f"on the {value}",
        "cluster_size": f"in clusters of {value}{bound}",
        "occupancy": f"at {value}{bound} {blocks} per SM",
        "neighbour": "with no neighbour" if value == "none" else f"beside the neighbour {value}",
        "sms": "on all the SMs" if value == "all" else f"in {value} SMs",
    }.get(test.column) or f"with {phrase({test.column: test.value}, [test.column])}"


def _tally(rows: pd.DataFrame) -> str:
    counts = rows["verdict"].value_counts()
    if len(counts) == 1:
        return f"{counts.index[0]} in {'all ' if len(rows) > 1 else ''}{counted(len(rows), 'cell')}"
    parts = [f"{counts[v]:,} {v}" for v in ("faster", "slower", "same", "unclear") if v in counts]
    return f"of {counted(len(rows), 'cell')}, {', '.join(parts)}"


def _evidence(rule: rules.Rule, names: CellNames) -> Iterator[str | Link]:
    rows = rule.rows
    wins = rows[rows["verdict"] == "faster"].sort_values("ratio")
    losses = rows[rows["verdict"] == "slower"].sort_values("ratio", ascending=False)

    def amount(row: Any) -> Link:
        return names.link(f"{abs(row['ratio'] - 1):.0%}", row)

    yield f"{_tally(rows).capitalize()}."
    if rule.advice == rules.AVOID:
        yield from (" The losses cost up to ", amount(losses.iloc[0]))
        yield from (", and the wins save at most ", amount(wins.iloc[0]), ".") if len(wins) else "."
        return
    if len(wins):
        typical = f"typically {1 - wins['ratio'].median():.0%} and " if len(wins) > 2 else ""
        yield from (f" The wins save {typical}up to ", amount(wins.iloc[0]), ".")
    if len(worst := losses.drop_duplicates("kernel")):
        for number, row in enumerate(worst.head(_MOST_EXCEPTIONS).to_dict("records")):
            lead = f", {row['kernel']} " if number else f" But {row['kernel']} loses up to "
            yield from (lead, amount(row))
        others = len(worst) - _MOST_EXCEPTIONS
        yield f", and {counted(others, 'other kernel')} less." if others > 0 else "."


def _strip(label: str, rows: pd.DataFrame, names: CellNames) -> dict[str, Any]:
    rows = rows.dropna(subset="ratio").sort_values("ratio")
    dots = [
        [names(r.gpu, r.cell), round(r.ratio, 4), r.verdict, r.policy] for r in rows.itertuples()
    ]
    return {"label": label, "dots": dots}


def with_links(blocks: Iterable[Block], results: Results, names: CellNames) -> list[Block]:
    return [
        replace(block, table=names.linked(block.table, results.gpu, block.cells))
        if block.table is not None and len(block.cells)
        else replace(block, inside=with_links(block.inside, results, names))
        for block in blocks
    ]
