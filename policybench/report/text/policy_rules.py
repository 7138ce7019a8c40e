"""A sweep's rules in words: when to use a policy, when to avoid it, and when not to bother."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from policybench.analysis import rules
from policybench.model.values import counted
from policybench.report.chart import dot, strip_chart
from policybench.report.labels import phrase, short_gpu, value_label
from policybench.report.text.blocks import Block

_MOST_EXCEPTIONS = 3
VERBS = {
    rules.USE: "Use",
    rules.AVOID: "Avoid",
    rules.SKIP: "Do not bother with",
    rules.OTHER: "Measure",
}
Linker = Callable[[str, Any], Any]
"""Makes a figure lead to the verdict that it comes from."""


@dataclass(frozen=True, eq=False)
class Line:
    kind: str
    lead: str
    parts: list[Any]
    """The evidence: text, and what the `Linker` returned."""
    label: str = ""
    """For its row of a picture, if it has one."""
    rows: pd.DataFrame | None = None


def rule_lines(rows: pd.DataFrame, link: Linker) -> list[Line]:
    """`rows` are verdicts, with the columns that `with_waves_saved` adds."""
    pairs = [of_policy for _, of_policy in rows.groupby(["policy", "baseline"])]
    lines = []
    differing = [
        of_policy for of_policy in pairs if of_policy["verdict"].isin(["faster", "slower"]).any()
    ]
    for of_policy in pairs:
        policy, baseline = of_policy.iloc[0][["policy", "baseline"]]
        is_usual = set(rows["baseline"]) == {"DEFAULT"}
        subject = policy if is_usual else f"{policy} in place of {baseline}"
        if not any(of_policy is each for each in differing):
            never_matters = (of_policy["verdict"] == "same").mean() >= rules.LEAST_SAME_TO_SKIP
            kind = rules.SKIP if never_matters else rules.OTHER
            text = f"It never clearly differed from {baseline}. {_tally(of_policy).capitalize()}."
            lines.append(Line(kind, f"{subject} anywhere.", [text]))
            continue
        for rule in (each := rules.rules(of_policy)):
            where = _where(rule, is_alone=len(each) == 1)
            is_limited = rule.has_exceptions and rule.advice == rules.USE
            lead = f"{subject} {where}{', except as below' if is_limited else ''}."
            verb = (
                VERBS[rule.advice]
                if len(differing) > 1
                else VERBS[rule.advice].removesuffix(" with")
            )
            label = f"{verb}{f' {subject}' if len(differing) > 1 else ''} {where}"
            lines.append(Line(rule.advice, lead, [*_evidence(rule, link)], label, rule.rows))
    return sorted(lines, key=lambda line: ([*VERBS].index(line.kind), line.rows is None))


def rule_blocks(rows: pd.DataFrame) -> Iterator[Block]:
    lines = rule_lines(rows, lambda text, _: text)
    for line in lines:
        lead = f"{VERBS[line.kind]} {line.lead}"
        yield Block(
            f"{lead} {''.join(line.parts)}",
            drop_priority=2 * (line.kind != rules.USE),
            instead=[Block(lead)],
        )
    text = saving_a_wave(rows)
    if text:
        yield Block(text)
    strips = {
        line.label: [
            dot(r.ratio, r.verdict, r.kernel) for r in line.rows.dropna(subset="ratio").itertuples()
        ]
        for line in lines
        if line.rows is not None
    }
    if strips:
        axis = "time over the baseline's (under 1 is faster)"
        yield Block(chart=strip_chart("A dot is one kernel at one launch shape.", axis, strips))


def saving_a_wave(rows: pd.DataFrame) -> str:
    """Which launches those are, with the largest win on the whole GPU as the example."""
    wins = rows[rows[rules.WAVES_SAVED] & (rows["verdict"] == "faster")]
    wins = wins[(wins["neighbour"] == "none") & wins["sms"].isna()]
    if wins.empty:
        return ""
    row = wins.sort_values("ratio").iloc[0]
    return (
        f"A wave is as many blocks as fit at once. On the {short_gpu(row['gpu'])}, in clusters of "
        f"{row['cluster_size']} at {row['occupancy']} blocks per SM, that is {row['fit']:,} under "
        f"{row['policy']} and {row['baseline_fit']:,} under {row['baseline']}, so it saves a wave "
        "for a grid between the two, or between their doubles, and so on."
    )


def _where(rule: rules.Rule, is_alone: bool) -> str:
    if not rule.tests:
        is_the_rest = rule.advice == rules.OTHER and not is_alone
        return "anywhere else" if is_the_rest else "for every cluster launch here"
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


def _evidence(rule: rules.Rule, link: Linker) -> Iterator[Any]:
    rows = rule.rows
    wins = rows[rows["verdict"] == "faster"].sort_values("ratio")
    losses = rows[rows["verdict"] == "slower"].sort_values("ratio", ascending=False)

    def amount(row: Any) -> Any:
        return link(f"{abs(row['ratio'] - 1):.0%}", row)

    yield f"{_tally(rows).capitalize()}."
    if rule.advice == rules.AVOID:
        yield from (" The losses cost up to ", amount(losses.iloc[0]))
        yield from (", and the wins save at most ", amount(wins.iloc[0]), ".") if len(wins) else "."
        return
    if len(wins):
        typical = f"typically {1 - wins['ratio'].median():.0%} and " if len(wins) > 2 else ""
        yield from (f" The wins save {typical}up to ", amount(wins.iloc[0]), ".")
    worst = losses.drop_duplicates("kernel")
    if len(worst):
        for number, row in enumerate(worst.head(_MOST_EXCEPTIONS).to_dict("records")):
            lead = f", {row['kernel']} " if number else f" But {row['kernel']} loses up to "
            yield from (lead, amount(row))
        others = len(worst) - _MOST_EXCEPTIONS
        yield f", and {counted(others, 'other kernel')} less." if others > 0 else "."
