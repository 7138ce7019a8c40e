"""A run on one screen."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from policybench.analysis.agreement import WIDE_GAP
from policybench.analysis.caveats import control_sentence
from policybench.analysis.results import Results, all_warnings, stacked
from policybench.analysis.statistics.core import DIFFERENT
from policybench.analysis.summary import side_by_side
from policybench.model.values import counted
from policybench.report.labels import distinguishing_axes, short_gpu
from policybench.report.presenters.base import Presenter, presenter_of
from policybench.report.presenters.cells import CellPresenter, with_cells
from policybench.report.text.blocks import Block, on_one_screen
from policybench.report.text.policy_rules import rule_blocks
from policybench.report.text.views import full_view, gpus_view, tally_view, verdict_view
from policybench.store.folders import DIAGNOSTICS

_WINS, _LOSSES, _REASONS = 5, 3, 3


def run_screen(parts: Sequence[Results], everything: bool = False) -> Iterable[Block]:
    """The answer, and how far to trust it. Unless it is to have `everything`, it fits a screen."""
    blocks = _screen(parts, everything, lists_all=everything)
    return blocks if everything else on_one_screen(blocks)


def notebook_screen(parts: Sequence[Results]) -> Iterable[Block]:
    """A page can fold what a terminal has no room for."""
    return _screen(parts, everything=True, lists_all=False)


def _screen(parts: Sequence[Results], everything: bool, lists_all: bool) -> Iterator[Block]:
    presenters = [presenter_of(part) for part in parts]
    yield from (Block(_heading(each), "strong") for each in presenters)
    prefixes = [f"{short_gpu(part.gpu)}: " if len(parts) > 1 else "" for part in parts]
    browsable = with_cells(parts)

    for presenter, prefix in zip(presenters, prefixes, strict=True):
        if isinstance(presenter, CellPresenter):
            yield from presenter.safety(everything, prefix)
    general = [rows for each in browsable if (rows := each.rows_for_rules()) is not None]
    if general and len(rows := stacked(general)):
        yield from rule_blocks(rows)
    listed = [each.results for each in browsable if lists_all or each.lists_verdicts]
    if listed and (verdicts := stacked(part.verdicts for part in listed)).empty:
        yield Block("No policy was measured against the baseline.")
    elif listed:
        against = _against(listed, verdicts)
        brief = [Block(f"{against}.")] if "kernel_ratio" in verdicts else []
        yield Block(against, table=tally_view(verdicts), drop_priority=3, instead=brief)
        is_shared = any(next(each.safety(False), None) for each in browsable)
        if any(each.lists_verdicts for each in browsable):
            for block in _largest_differences(listed, verdicts):
                yield replace(block, drop_priority=3, instead=()) if is_shared else block
        if lists_all:
            axes = _axes(listed)
            view = gpus_view if len(listed) > 1 else full_view
            yield Block("All verdicts", table=view(verdicts, axes))
    for presenter, prefix in zip(presenters, prefixes, strict=True):
        advice = list(presenter.answer("all" if everything else "screen"))
        if advice and prefix:
            yield Block()
            yield Block(short_gpu(presenter.results.gpu), "strong")
        yield from advice
    yield Block(drop_priority=4)
    for part, presenter, prefix in zip(parts, presenters, prefixes, strict=True):
        cells = part.tables.cells
        is_wrong = part.control["verdict"].isin(DIFFERENT).any()
        if is_wrong or (len(part.control) and isinstance(presenter, CellPresenter)):
            yield Block(prefix + control_sentence(part.control), drop_priority=int(not is_wrong))
        is_listed = any(part is each for each in listed)
        skipped = trouble_lines(cells, "skipped", lists_all) if is_listed else []
        yield from (
            Block(prefix + line, drop_priority=3 * bool(len(part.verdicts))) for line in skipped
        )
        yield from (
            Block(prefix + line, "error") for line in trouble_lines(cells, "failed", lists_all)
        )
        if part.path and (part.path / DIAGNOSTICS).is_dir():
            yield Block(f"The workers' stacks are in {part.path / DIAGNOSTICS}")
    yield from (Block(f"Warning: {warning}", "warning") for warning in all_warnings(parts))
    for presenter in presenters:
        yield from presenter.next_steps()


def trouble_lines(cells: pd.DataFrame, status: str, everything: bool) -> list[str]:
    """A line for each kernel and cause, with the first cell's reason as the example."""
    cells = cells[cells["status"] == status]
    keys = ["kernel", "reason"] if everything else ["kernel", "cause"]
    lines = [
        f"{status.capitalize()}: {len(group):,} of {group['kernel'].iloc[0]}'s cells"
        f"{':' if group['reason'].nunique() == 1 else ', such as:'} {group['reason'].iloc[0]}"
        for _, group in cells.groupby(keys, sort=False)
    ]
    if status == "skipped" and len(lines) > 1 and not everything:
        return [
            f"Skipped: {counted(len(cells), 'cell')} that cannot launch (`show --all` says why)."
        ]
    if len(lines) > _REASONS and not everything:
        lines[_REASONS:] = [f"... and {len(lines) - _REASONS} more (`show --all` lists them)."]
    return lines


def _axes(parts: Sequence[Results]) -> list[str]:
    return distinguishing_axes(stacked(part.tables.cells for part in parts))


def _largest_differences(parts: Sequence[Results], verdicts: pd.DataFrame) -> Iterator[Block]:
    axes = _axes(parts)
    if len(parts) > 1:
        view = gpus_view(verdicts, axes)
    else:
        different = verdicts[verdicts["verdict"].isin(DIFFERENT)]
        view = verdict_view(different, axes).set_axis(different["ratio"])
    differing = view["policy"][view.index != 1].unique()
    whose = f"{differing[0]}'s time" if len(differing) == 1 else "time"
    view = view.drop(columns="policy") if len(differing) == 1 else view
    wins = view[view.index < 1].sort_index().head(_WINS)
    if len(wins):
        one = Block(f"Largest wins, as {whose} over the baseline's", table=wins.head(1))
        fewer = replace(one, table=wins.head(_LOSSES), drop_priority=1, instead=[one])
        yield replace(one, table=wins, drop_priority=2, instead=[fewer])
    losses = view[view.index > 1].sort_index(ascending=False).head(_LOSSES)
    if len(losses):
        yield Block(
            "Largest losses",
            table=losses,
            drop_priority=1,
            instead=[Block("Largest losses", table=losses.head(1))],
        )
    if len(parts) > 1:
        yield from _widest_gaps(verdicts, view)
    if wins.empty and losses.empty:
        yield Block()
        yield Block("No policy was clearly faster or slower than the baseline.")


def _widest_gaps(verdicts: pd.DataFrame, view: pd.DataFrame) -> Iterator[Block]:
    wide = side_by_side(verdicts)
    gaps = (wide["ratio"].max(axis=1) / wide["ratio"].min(axis=1)).to_numpy()
    gaps = gaps * wide["verdict"].isin(DIFFERENT).any(axis=1).to_numpy()
    widest = [at for at in np.argsort(-gaps)[:_LOSSES] if gaps[at] > WIDE_GAP]
    if widest:
        one = Block("Where they differ most", table=view.iloc[widest[:1]])
        yield replace(one, table=view.iloc[widest], drop_priority=1, instead=[one])


def _heading(presenter: Presenter) -> str:
    gpu = short_gpu(presenter.results.gpu)
    driver = presenter.results.meta.gpu.driver_version
    return f"{gpu}{f', driver {driver}' if driver else ''}: {presenter.heading()}"


def _against(parts: Sequence[Results], verdicts: pd.DataFrame) -> str:
    methods = [part.meta.method for part in parts]
    baselines = " or ".join(dict.fromkeys(method.baseline for method in methods))
    thresholds = " or ".join(dict.fromkeys(f"{method.threshold * 100:g}%" for method in methods))
    whose = "Each kernel's own time" if "kernel_ratio" in verdicts else "Time"
    return f"{whose} against {baselines} (same: within {thresholds}; 95% intervals)"
