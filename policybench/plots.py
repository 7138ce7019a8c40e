"""Plots of runs, as matplotlib figures.

`data` is a Run, a run's folder, a list of those, or a DataFrame of samples or verdicts. Keyword
arguments select cells, such as `kernel="fma"`, `waves=[1, 2]` or `gpu="H100"`. An axis that is
neither selected nor drawn gets a panel for each of its values: nothing is ever averaged away.
"""

from typing import Any, TypeVar

import pandas as pd
from matplotlib.figure import Figure

from policybench.analysis.program import GAINS
from policybench.analysis.samples import validated
from policybench.analysis.summary import without_baseline
from policybench.api.run import Run, StrPath, combined, load, parts_of
from policybench.errors import UsageError
from policybench.model import values
from policybench.model.axes import CELL_COLUMNS
from policybench.model.symbols import shortened
from policybench.report.figures import distribution as histograms
from policybench.report.figures import gpus, lines, program, timeline, trend
from policybench.report.figures import heatmap as heatmaps
from policybench.report.presenters.base import Presenter, presenter_of
from policybench.report.presenters.tune import TunePresenter
from policybench.report.presenters.tune_search import search_charts
from policybench.report.presenters.watch import WatchPresenter
from policybench.report.presenters.watch_rules import band_charts
from policybench.report.selection import (
    as_summary,
    parameter_names,
    selected,
    with_all_axes,
    with_parameter,
)
from policybench.tracking import history as histories

__all__ = [
    "along",
    "bands",
    "distribution",
    "gpu_against_gpu",
    "heatmap",
    "history",
    "placement",
    "search",
    "time_by_kernel",
]
_MOST_KERNELS, _MOST_PANELS = 15, 6
P = TypeVar("P", bound=Presenter)


def heatmap(data: Any, **where: Any) -> Figure:
    """The ratio over cluster size and blocks per SM, with a panel for each GPU."""
    return heatmaps.heatmap(selected(without_baseline(_summary(data)), where))


def along(data: Any, x: str = "cluster_size", y: str = "time_us", **where: Any) -> Figure:
    """`y`, which is time_us or throughput, along an axis or a kernel's own parameter."""
    rows, y = selected(_summary(data), where), values.choice("y", y, ("time_us", "throughput"))
    own = parameter_names(rows)
    if (x := values.choice("x", x, ("gpu", *CELL_COLUMNS, *own))) in own:
        rows = with_parameter(rows, x)
    return lines.lines(rows, "cluster_shape" if x == "cluster_size" else x, y)


def gpu_against_gpu(data: Any, y: str = "ratio", **where: Any) -> Figure:
    """Each cell's `y`, which is ratio or time_us, on the first GPU against each other one."""
    y = values.choice("y", y, ("ratio", "time_us"))
    return gpus.gpu_against_gpu(selected(_summary(data), where), y)


def distribution(data: Any, **where: Any) -> Figure:
    """The samples of the selected cell, for each policy."""
    if isinstance(data, pd.DataFrame):
        return histograms.distribution(selected(with_all_axes(validated(data)), where))
    return histograms.distribution(selected(_run(data).samples, where))


def placement(data: Any, **where: Any) -> Figure:
    """Where and when the blocks of one cell ran, by default those of the largest win.

    As a DataFrame, `data` is rows of `Run.traces`.
    """
    if isinstance(data, pd.DataFrame):
        if not {"cell", "policy", "sm", "start_us", "end_us"} <= set(data):
            raise UsageError("The placement chart needs a Run, or rows of Run.traces.")
        traces = selected(data, where)
        _require_one(traces[[c for c in ("gpu", "cell") if c in traces]].drop_duplicates())
        return timeline.placement(traces, list(traces["policy"].unique()), [], "Placement")
    run = _run(data)
    cells = selected(run.cells, where)
    part = next(part for part in parts_of(run) if part.gpu == cells["gpu"].iloc[0])
    if not set(map(values.normal, where)) - {"gpu"}:
        return timeline.placement_of(part, timeline.most_affected_cell(part))
    _require_one(own := cells[cells["gpu"] == cells["gpu"].iloc[0]])
    return timeline.placement_of(part, int(own["cell"].iloc[0]))


def history(data: histories.History | StrPath, **where: Any) -> Figure:
    """Each series over a folder of runs, or over what `policybench.history` returned."""
    if isinstance(data, pd.DataFrame):
        if not {"series", "run", "created"} <= set(data):
            raise UsageError("The history plot needs a folder of runs, or rows of History.times.")
        return trend.trend(selected(data, where), pd.DataFrame(columns=["series", "run"]))
    found = data if isinstance(data, histories.History) else histories.history(data)
    return trend.trend(selected(found.times, where), found.steps)


def time_by_kernel(data: Any, **where: Any) -> Figure:
    """A watched program's costliest kernels, each with what was found for it."""
    presenter = _presenter(data, where, WatchPresenter, "watch")
    rows = [
        (shortened(presenter.names[row.symbol], 50), row.share, row.outcome, row.outcome == GAINS)
        for row in presenter.kernels.head(_MOST_KERNELS).itertuples()
    ]
    if not rows:
        raise UsageError("That run recorded no kernel's time. Watch the program again.")
    return program.time_by_kernel(rows, f"Time by kernel: {presenter.heading()}")


def bands(data: Any, kernel: str | list[str] = "", **where: Any) -> Figure:
    """A watched kernel's ratio against its grid. `kernel` is a part of its symbol."""
    presenter = _presenter(data, where, WatchPresenter, "watch")
    parts = [each.lower() for each in ([kernel] if isinstance(kernel, str) else kernel)]
    charts = band_charts(presenter.results, presenter.names)
    if not (own := [chart for name, chart in charts if any(p in name.lower() for p in parts)]):
        raise UsageError("No such kernel was timed at eight grids or more, so there are no bands.")
    return program.bands(own[:_MOST_PANELS])


def search(data: Any, **where: Any) -> Figure:
    """The candidates that `tune` timed, with the winner and the present launch marked."""
    charts = search_charts(_presenter(data, where, TunePresenter, "tune").results)
    if not charts:
        raise UsageError("That search has timed nothing yet. Resume it.")
    return program.search([chart for _, chart in charts[:_MOST_PANELS]])


def _presenter(data: Any, where: dict[str, Any], kind: type[P], command: str) -> P:
    """Of the first such run, or of the first on the chosen `gpu`."""
    run = _run(data)
    gpus = set(selected(run.cells, values.table("where", where, ("gpu",)))["gpu"])
    for presenter in map(presenter_of, parts_of(run)):
        if isinstance(presenter, kind) and presenter.results.gpu in gpus:
            return presenter
    raise UsageError(f"That plot needs a run of {command}.")


def _run(data: Any) -> Run:
    parts = data if isinstance(data, list | tuple) else [data]
    if not parts:
        raise UsageError("There is nothing to plot: the list of runs is empty.")
    runs = [each if isinstance(each, Run) else load(each) for each in parts]
    return runs[0] if len(runs) == 1 else combined([part for run in runs for part in parts_of(run)])


def _summary(data: Any) -> pd.DataFrame:
    if isinstance(data, list | tuple) and data and all(isinstance(d, pd.DataFrame) for d in data):
        data = pd.concat(data, ignore_index=True)
    return as_summary(data) if isinstance(data, pd.DataFrame) else _run(data).summary


def _require_one(cells: pd.DataFrame) -> None:
    if len(cells) > 1:
        axes = [
            c for c in ("gpu", *CELL_COLUMNS) if c in cells and cells[c].nunique(dropna=False) > 1
        ]
        raise UsageError(
            f"That is {len(cells)} cells. Choose a value for {', '.join(axes or ['cell'])}."
        )
