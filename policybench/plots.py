"""Plots of runs, as matplotlib figures.

`data` is a Run, a run's folder, a list of those, or a DataFrame of samples or verdicts. Keyword
arguments select cells, such as `kernel="fma"`, `waves=[1, 2]` or `gpu="H100"`. An axis that is
neither selected nor drawn gets a panel for each of its values: nothing is ever averaged away.
"""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from policybench.analysis.parameters import column_of, parameter_names
from policybench.analysis.samples import validated
from policybench.analysis.summary import without_baseline
from policybench.analysis.verdicts import in_place
from policybench.api.run import as_run, parts_of
from policybench.errors import UsageError
from policybench.model import values
from policybench.model.axes import CELL_COLUMNS
from policybench.programs.watch.plots import bands, time_by_kernel
from policybench.report import size_charts
from policybench.report.figures import distribution as histograms
from policybench.report.figures import gpus, timeline
from policybench.report.figures import heatmap as heatmaps
from policybench.report.figures.marks import draw
from policybench.report.selection import as_summary, selected, with_all_axes
from policybench.tracking.plots import history
from policybench.tuning.plots import gain_by_size, heuristic_map, search

__all__ = [
    "along",
    "bands",
    "distribution",
    "gain_by_size",
    "gpu_against_gpu",
    "heatmap",
    "history",
    "placement",
    "search",
    "time_by_kernel",
    "winners",
]


def heatmap(data: Any, **where: Any) -> Figure:
    """The ratio over cluster size and blocks per SM, with a panel for each GPU."""
    return heatmaps.heatmap(selected(without_baseline(_summary(data)), where))


def along(data: Any, x: str = "cluster_size", y: str = "time_us", **where: Any) -> Figure:
    """`y`, which is time_us, throughput or ratio, along an axis or a kernel's own parameter."""
    sized = _sized(data, where)
    y = values.choice("y", y, ("time_us", "throughput", "ratio"))
    x = values.choice("x", x, ("gpu", *CELL_COLUMNS, *map(column_of, parameter_names(sized.rows))))
    return _drawn(size_charts.along(sized, "cluster_shape" if x == "cluster_size" else x, y))


def winners(data: Any, x: str | None = None, y: str | None = None, **where: Any) -> Figure:
    """The quickest launch over two sizes. For `tune`, with the boundaries of its heuristic."""
    if not isinstance(data, pd.DataFrame) and not isinstance(data, list | tuple):
        data = as_run(data)
        if all(hasattr(part, "heuristics") for part in parts_of(data)):
            return heuristic_map(data, x, y, **where)
    sized = _sized(data, where)
    x, y = size_charts.two_sizes(sized.rows, sized.sizes, x, y)
    return _drawn(size_charts.winners(sized, x, y))


def _sized(data: Any, where: dict[str, Any]) -> size_charts.SizedRows:
    given = data if isinstance(data, list | tuple) else [data]
    tunable = set[str]()
    if not any(isinstance(each, pd.DataFrame) for each in given):
        data = as_run(data)
        records = (record for part in parts_of(data) for record in part.meta.kernels.values())
        tunable = {name for record in records for name in record.tunable}
    return size_charts.SizedRows.of(selected(_summary(data), where).reset_index(drop=True), tunable)


def _drawn(panels: size_charts.Panels) -> Figure:
    return draw(panels.charts, panels.title, panels.columns, panels.note)


def gpu_against_gpu(data: Any, y: str = "ratio", **where: Any) -> Figure:
    """Each cell's `y`, which is ratio or time_us, on the first GPU against each other one."""
    y = values.choice("y", y, ("ratio", "time_us"))
    return gpus.gpu_against_gpu(selected(_summary(data), where), y)


def distribution(data: Any, **where: Any) -> Figure:
    """The samples of the selected cell, for each policy."""
    if isinstance(data, pd.DataFrame):
        return histograms.distribution(selected(with_all_axes(in_place(validated(data))), where))
    return histograms.distribution(selected(in_place(as_run(data).samples), where))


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
    run = as_run(data)
    cells = selected(run.cells, where)
    part = next(part for part in parts_of(run) if part.gpu == cells["gpu"].iloc[0])
    if not set(map(values.normal, where)) - {"gpu"}:
        return timeline.placement_of(part, timeline.most_affected_cell(part))
    _require_one(on_first_gpu := cells[cells["gpu"] == cells["gpu"].iloc[0]])
    return timeline.placement_of(part, int(on_first_gpu["cell"].iloc[0]))


def _summary(data: Any) -> pd.DataFrame:
    if isinstance(data, list | tuple) and data and all(isinstance(d, pd.DataFrame) for d in data):
        data = pd.concat(data, ignore_index=True)
    return as_summary(data) if isinstance(data, pd.DataFrame) else as_run(data).summary


def _require_one(cells: pd.DataFrame) -> None:
    if len(cells) > 1:
        axes = [
            c for c in ("gpu", *CELL_COLUMNS) if c in cells and cells[c].nunique(dropna=False) > 1
        ]
        raise UsageError(
            f"That is {len(cells)} cells. Choose a value for {', '.join(axes or ['cell'])}."
        )
