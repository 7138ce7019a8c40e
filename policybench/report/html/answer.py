"""The first screen: a rule for built-in kernels, and for a user's code what to change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from policybench.analysis.results import Results, stacked
from policybench.analysis.statistics.core import DIFFERENT
from policybench.model.axes import NO_CLUSTER
from policybench.report.html.links import CellNames
from policybench.report.labels import short_gpu
from policybench.report.presenters.base import presenter_of
from policybench.report.presenters.cells import with_cells
from policybench.report.text.blocks import Block
from policybench.report.text.policy_rules import Line, rule_lines, saving_a_wave

_MOST_STRIPS = 14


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
    about_waves: str = ""
    notes: list[str] = field(default_factory=list)


def answer(parts: Sequence[Results], names: CellNames) -> Answer:
    presenters = with_cells(parts)
    found = Answer()
    for part in parts:
        blocks = with_links(presenter_of(part).answer("page"), part, names)
        if blocks:
            found.own.append((short_gpu(part.gpu), blocks))
    general = [rows for each in presenters if (rows := each.rows_for_rules()) is not None]
    if general and len(rows := stacked(general)):
        _add_rules(found, rows, names)
    parts = [each.results for each in presenters]
    pictures = [each.picture() for each in presenters]
    if not found.strips and pictures and all(pictures) and (picture := pictures[0]):
        found.strips = [_strip(label, group, names) for label, group in picture.strips]
        found.axis, found.caption = picture.axis, picture.caption
    elif not found.strips and parts:
        judged = stacked(part.verdicts for part in parts)
        found.strips = [
            _strip(f"{policy} against {baseline}", group, names)
            for (policy, baseline), group in judged.groupby(["policy", "baseline"])
        ]
    if general and any((part.verdicts["cluster_shape"] == NO_CLUSTER).any() for part in parts):
        found.notes.append(
            "No policy applies to a launch with no cluster, and no rule counts those."
        )
    verdicts = [v for part in parts for v in part.verdicts["verdict"]]
    if verdicts and set(verdicts) == {"unclear"}:
        found.notes.append("No verdict is clear, so these runs favour no policy.")
    found.strips = found.strips[:_MOST_STRIPS]
    found.axis = found.axis or "time over the baseline's (under 1 is faster)"
    return found


def _add_rules(found: Answer, rows: pd.DataFrame, names: CellNames) -> None:
    for line in rule_lines(rows, names.link):
        found.lines.setdefault(line.kind, []).append(line)
        if line.rows is not None:
            found.strips.append(_strip(line.label, line.rows, names))
    found.about_waves = saving_a_wave(rows)
    differing = rows[rows["verdict"].isin(DIFFERENT)].drop_duplicates(["policy", "baseline"])
    if len(differing) == 1:
        found.axis = "time under {policy} over {baseline}'s".format(**differing.iloc[0])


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
