"""The first screen: a rule for built-in kernels, and for a user's code what to change."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from policybench.analysis import rules
from policybench.analysis.results import Results, stacked
from policybench.analysis.verdicts import as_judged
from policybench.model.axes import NO_CLUSTER
from policybench.model.policy_table import table_text
from policybench.model.values import counted
from policybench.report.html.links import CellNames, Link
from policybench.report.labels import phrase, short_gpu, value_label
from policybench.report.text.advice import advice
from policybench.report.text.blocks import Block
from policybench.report.text.findings import safety_screen
from policybench.report.text.tuning import launch_name, setting_name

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
    """By kind of advice."""
    own: list[tuple[str, list[Block]]] = field(default_factory=list)
    """For each run of a user's code, its GPU and its advice."""
    strips: list[dict[str, Any]] = field(default_factory=list)
    """The picture's rows: a label, and dots of a cell, a ratio, a verdict and a policy."""
    axis: str = ""
    caption: str = ""
    notes: list[str] = field(default_factory=list)


def answer(parts: Sequence[Results], names: CellNames) -> Answer:
    found = Answer(own=[(short_gpu(p.gpu), b) for p in parts if (b := _own_advice(p, names))])
    built_in = [_built_in(part) for part in parts if part.meta.is_sweep]
    if built_in and len(rows := stacked(built_in)):
        _add_rules(found, rows, names)
    if not found.strips and all(part.meta.tuning for part in parts):
        found.strips = list(_finalist_strips(parts[0], names))
        found.axis = "time over the winner's"
        if first := parts[0].tuned.to_dict("records")[:1]:
            setting = f"{setting_name(parts[0], first[0])} on the {short_gpu(parts[0].gpu)}"
            found.caption = f"The finalists for {setting}."
    elif not found.strips:
        judged = stacked(as_judged(part.verdicts) for part in parts)
        found.strips = [
            _strip(f"{policy} against {baseline}", own, names)
            for (policy, baseline), own in judged.groupby(["policy", "baseline"])
        ]
    sweeps = [part.verdicts for part in parts if part.meta.is_sweep]
    if any((rows["cluster_shape"] == NO_CLUSTER).any() for rows in sweeps):
        found.notes.append(
            "No policy applies to a launch with no cluster, and no rule counts those."
        )
    if (verdicts := [v for part in parts for v in part.verdicts["verdict"]]) and set(verdicts) == {
        "unclear"
    }:
        found.notes.append("No verdict is clear, so these runs favour no policy.")
    found.strips = found.strips[:_MOST_STRIPS]
    found.axis = found.axis or "time over the baseline's (under 1 is faster)"
    return found


def _built_in(results: Results) -> pd.DataFrame:
    rows = rules.with_waves_saved(results)
    users = [name for name, record in results.meta.kernels.items() if record.is_users]
    return rows[~rows["kernel"].isin(users) & (rows["cluster_shape"] != NO_CLUSTER)]


def _add_rules(found: Answer, rows: pd.DataFrame, names: CellNames) -> None:
    found.lines = {kind: [] for kind in (rules.USE, rules.AVOID, rules.SKIP, rules.OTHER)}
    pairs = [own for _, own in rows.groupby(["policy", "baseline"])]
    differing = [own for own in pairs if own["verdict"].isin(["faster", "slower"]).any()]

    def subject(own: pd.DataFrame) -> str:
        policy, baseline = own.iloc[0][["policy", "baseline"]]
        return policy + f" in place of {baseline}" * (set(rows["baseline"]) != {"DEFAULT"})

    for own in differing:
        policy, baseline = own.iloc[0][["policy", "baseline"]]
        for rule in (each := rules.rules(own)):
            where = _where(rule, is_alone=len(each) == 1)
            is_limited = rule.has_exceptions and rule.advice == rules.USE
            lead = f"{subject(own)} {where}{', except as below' * is_limited}."
            found.lines[rule.advice].append(Line(lead, [*_evidence(rule, names)]))
            label = f"{_VERBS[rule.advice]}{f' {subject(own)}' * (len(differing) > 1)} {where}"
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
        return f"{counts.index[0]} in {'all ' * (len(rows) > 1)}{counted(len(rows), 'cell')}"
    told = [f"{counts[v]:,} {v}" for v in ("faster", "slower", "same", "unclear") if v in counts]
    return f"of {counted(len(rows), 'cell')}, {', '.join(told)}"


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
        typical = f"typically {1 - wins['ratio'].median():.0%} and " * (len(wins) > 2)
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


def _finalist_strips(results: Results, names: CellNames) -> Iterator[dict[str, Any]]:
    """Those of the first set of conditions. The tables have the others."""
    rows = results.standings.finalists
    for _, own in rows[rows["group"] == rows["group"].min()].groupby("cell", sort=False):
        launch = launch_name(results, {**own.iloc[0], "has_policy": False})
        role = "Winner: " if own["winner"].any() else "Present: " * bool(own["present"].any())
        yield _strip(role + launch, own, names)


def _own_advice(results: Results, names: CellNames) -> list[Block]:
    blocks = list(advice(results))
    if blocks and results.policy_table and results.meta.is_sweep:
        folder = shlex.quote(str(results.path)) if results.path else "policies.toml"
        blocks += [
            Block("Or leave the launches as they are, and change only their policies:"),
            Block(f"policybench apply {folder} -- COMMAND", "code"),
        ]
    if blocks and results.policy_table and not results.meta.tuning:
        table = table_text(results.policy_table)
        blocks.append(Block(table, "code", forms={"policies.toml": table}))
    return with_links(blocks, results, names)


def safety(results: Results, names: CellNames) -> list[Block]:
    blocks = safety_screen(results, everything=True) if results.meta.is_sweep else ()
    return with_links(list(blocks), results, names)


def with_links(blocks: list[Block], results: Results, names: CellNames) -> list[Block]:
    return [
        replace(block, table=names.linked(block.table, results.gpu, block.cells))
        if block.table is not None and len(block.cells)
        else block
        for block in blocks
    ]
