"""A run on one screen."""

from collections.abc import Iterator, Sequence

import pandas as pd

from policybench.analysis.results import Results, all_warnings, stacked
from policybench.analysis.statistics.core import DIFFERENT
from policybench.analysis.verdicts import as_judged
from policybench.model.values import counted
from policybench.report.labels import distinguishing_axes, short_gpu
from policybench.report.presenters.base import Presenter, presenter_of
from policybench.report.text.blocks import Block
from policybench.report.text.views import full_view, gpus_view, tally_view, verdict_view
from policybench.store.folders import DIAGNOSTICS

_WINS, _LOSSES, _REASONS = 5, 3, 3


def run_screen(parts: Sequence[Results], everything: bool = False) -> Iterator[Block]:
    """The counts, the largest wins and losses (or `everything`), and how far to trust them."""
    presenters = [presenter_of(part) for part in parts]
    yield from (Block(_heading(each), "strong") for each in presenters)
    verdicts = stacked(part.verdicts for part in parts)
    is_brief = not everything and not any(each.lists_verdicts for each in presenters)
    if verdicts.empty and not is_brief:
        yield Block("No policy was measured against the baseline.")
    elif not is_brief:
        yield Block(_against(parts, verdicts), table=tally_view(verdicts))
        yield from _verdicts(parts, as_judged(verdicts), everything)
    prefixes = [f"{short_gpu(part.gpu)}: " if len(parts) > 1 else "" for part in parts]
    for presenter, prefix in zip(presenters, prefixes, strict=True):
        advice = list(presenter.full_advice() if everything else presenter.advice())
        if advice and prefix:
            yield from (Block(), Block(short_gpu(presenter.results.gpu), "strong"))
        yield from advice
        yield from presenter.safety(everything, prefix)
    yield Block()
    for part, presenter, prefix in zip(parts, presenters, prefixes, strict=True):
        cells = part.tables.cells
        if control := presenter.control_sentence():
            yield Block(prefix + control)
        skipped = [] if is_brief else trouble_lines(cells, "skipped", everything)
        yield from (Block(prefix + line) for line in skipped)
        yield from (
            Block(prefix + line, "error") for line in trouble_lines(cells, "failed", everything)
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


def _verdicts(
    parts: Sequence[Results], verdicts: pd.DataFrame, everything: bool
) -> Iterator[Block]:
    axes = distinguishing_axes(stacked(part.tables.cells for part in parts))
    if len(parts) > 1:
        view = gpus_view(verdicts, axes)
    elif everything:
        view = full_view(verdicts, axes)
    else:
        different = verdicts[verdicts["verdict"].isin(DIFFERENT)]
        view = verdict_view(different, axes).set_axis(different["ratio"])
    if everything:
        yield Block("All verdicts", table=view)
        return
    if len(wins := view[view.index < 1].sort_index().head(_WINS)):
        yield Block("Largest wins", table=wins)
    if len(losses := view[view.index > 1].sort_index(ascending=False).head(_LOSSES)):
        yield Block("Largest losses", table=losses)
    if wins.empty and losses.empty:
        yield from (Block(), Block("No policy was clearly faster or slower than the baseline."))


def _heading(presenter: Presenter) -> str:
    gpu, driver = short_gpu(presenter.results.gpu), presenter.results.meta.gpu.driver_version
    return f"{gpu}{f', driver {driver}' if driver else ''}: {presenter.heading()}"


def _against(parts: Sequence[Results], verdicts: pd.DataFrame) -> str:
    methods = [part.meta.method for part in parts]
    baselines = " or ".join(dict.fromkeys(method.baseline for method in methods))
    thresholds = " or ".join(dict.fromkeys(f"{method.threshold * 100:g}%" for method in methods))
    whose = "Each kernel's own time" if "kernel_ratio" in verdicts else "Time"
    return f"{whose} against {baselines} (same: within {thresholds}; 95% intervals)"
