"""A run on one screen."""

import io
from typing import TYPE_CHECKING

from rich.console import Console

from policybench.analysis.caveats import control_sentence
from policybench.report.advice import print_advice
from policybench.report.console import make_console, print_table
from policybench.report.labels import short_gpu, telling_axes
from policybench.report.views import full_view, gpus_view, tally_view, verdict_view
from policybench.store.files import DIAGNOSTICS

if TYPE_CHECKING:
    from policybench.run import Run

_WINS, _LOSSES, _REASONS = 5, 3, 3


def as_text(run: "Run") -> str:
    text = io.StringIO()
    print_run(make_console(text), run)
    return text.getvalue().rstrip()


def print_run(console: Console, run: "Run", everything: bool = False) -> None:
    """The counts, the largest wins and losses (or `everything`), and how far to trust them."""
    for part in run.runs:
        console.print(_heading(part), style="bold")
    if run.verdicts.empty:
        console.print("No policy was measured against the baseline.")
    else:
        print_table(console, tally_view(run.verdicts), _against(run))
        _print_verdicts(console, run, everything)
    for part in run.runs:
        print_advice(console, part)
    console.print()
    for part in run.runs:
        prefix = f"{_gpu(part)}: " if len(run.runs) > 1 else ""
        if len(part.control):
            console.print(prefix + control_sentence(part.control))
        for status, style in (("skipped", None), ("failed", "red")):
            for line in _reasons(part, status, everything):
                console.print(prefix + line, style=style, soft_wrap=True)
    for warning in run.warnings:
        console.print(f"Warning: {warning}", style="yellow", soft_wrap=True)


def _print_verdicts(console: Console, run: "Run", everything: bool) -> None:
    verdicts, axes = run.verdicts, telling_axes(run.cells)
    if len(run.runs) > 1:
        view = gpus_view(verdicts, axes)
    elif everything:
        view = full_view(verdicts, axes)
    else:
        different = verdicts[verdicts["verdict"].isin(["faster", "slower"])]
        view = verdict_view(different, axes).set_axis(different["ratio"])
    if everything:
        print_table(console, view, "All verdicts")
        return
    wins = view[view.index < 1].sort_index().head(_WINS)
    losses = view[view.index > 1].sort_index(ascending=False).head(_LOSSES)
    for title, rows in (("Largest wins", wins), ("Largest losses", losses)):
        if len(rows):
            print_table(console, rows, title)
    if wins.empty and losses.empty:
        console.print("\nNo policy was clearly faster or slower than the baseline.")


def _gpu(run: "Run") -> str:
    return short_gpu(run.cells["gpu"].iloc[0])


def _heading(run: "Run") -> str:
    spec, measured = run.meta["spec"], run.samples["cell"].nunique()
    cells = f"{measured:,}" if measured == len(run.cells) else f"{measured:,} of {len(run.cells):,}"
    driver = run.meta["gpu"]["driver_version"] or "unknown"
    return (
        f"{_gpu(run)}, driver {driver}: {cells} cells, "
        f"{spec['replicates']} x {spec['rounds']} rounds"
    )


def _against(run: "Run") -> str:
    specs = [part.meta["spec"] for part in run.runs]
    baselines = " or ".join(dict.fromkeys(spec["baseline"] for spec in specs))
    thresholds = " or ".join(dict.fromkeys(f"{spec['threshold'] * 100:g}%" for spec in specs))
    return f"Time against {baselines} (same: within {thresholds}; 95% intervals)"


def _reasons(run: "Run", status: str, everything: bool) -> list[str]:
    """A line for each kernel and cause, with the first cell's reason as the example."""
    cells = run.cells[run.cells["status"] == status]
    keys = ["kernel", "reason"] if everything else ["kernel", "cause"]
    lines = [
        f"{status.capitalize()}: {len(group):,} of {group['kernel'].iloc[0]}'s cells"
        f"{':' if group['reason'].nunique() == 1 else ', such as:'} {group['reason'].iloc[0]}"
        for _, group in cells.groupby(keys, sort=False)
    ]
    if status == "skipped" and len(lines) > 1 and not everything:
        return [f"Skipped: {len(cells):,} cells that cannot launch (`show --all` says why)."]
    if len(lines) > _REASONS and not everything:
        lines[_REASONS:] = [f"... and {len(lines) - _REASONS} more (`show --all` lists them)."]
    if lines and status == "failed" and run.path and (run.path / DIAGNOSTICS).is_dir():
        lines.append(f"The workers' stacks are in {run.path / DIAGNOSTICS}")
    return lines
