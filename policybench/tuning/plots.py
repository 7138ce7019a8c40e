"""The plots of a `tune` run."""

from functools import partial
from typing import Any

from matplotlib.figure import Figure

from policybench.api.run import presenter_for
from policybench.errors import UsageError
from policybench.model import values
from policybench.report.figures.marks import draw
from policybench.report.selection import selected
from policybench.tuning.heuristic_blocks import gain_by_size as gains
from policybench.tuning.heuristic_blocks import winner_map
from policybench.tuning.heuristics.heuristic import Heuristic, fitted_of
from policybench.tuning.judge import TunedResults
from policybench.tuning.presenter import TunePresenter
from policybench.tuning.search_blocks import search_charts

_MOST_PANELS = 6


def search(data: Any, **where: Any) -> Figure:
    """The candidates that `tune` timed, with the winner and the present launch marked."""
    results = _results(data, where)
    chosen = selected(results.search, where).index if len(results.search) else []
    charts = [chart for rows, chart in search_charts(results) if rows.index.isin(chosen).any()]
    if not charts:
        raise UsageError("That search has timed nothing yet. Resume it.")
    note = (
        f"{_MOST_PANELS} of {len(charts)}: choose by a parameter" if charts[_MOST_PANELS:] else ""
    )
    return draw(charts[:_MOST_PANELS], f"What tune searched on the {results.gpu}", note=note)


def heuristic_map(data: Any, x: str | None, y: str | None, **where: Any) -> Figure:
    results = _results(data, where)
    panels = winner_map(results, _heuristic(results, where), x, y)
    if not panels:
        raise UsageError("A map needs two sizes that vary. For one, use the plot `gain_by_size`.")
    return draw(panels.charts, panels.title, panels.columns, panels.note)


def gain_by_size(data: Any, x: str | None = None, **where: Any) -> Figure:
    """What a heuristic saves at each size. `data` is a heuristic, or a run of `tune`."""
    heuristic = data if isinstance(data, Heuristic) else _heuristic(_results(data, where), where)
    panels = gains(heuristic, x and values.choice("x", x, fitted_of(heuristic).bounds))
    if not panels:
        raise UsageError("That plot needs a present launch, and a size that is a number.")
    return draw(panels.charts, panels.title, panels.columns)


def _results(data: Any, where: dict[str, Any]) -> TunedResults:
    gpu = {"gpu": where["gpu"]} if "gpu" in where else {}
    return presenter_for(data, gpu, TunePresenter, "tune").results


def _heuristic(results: TunedResults, where: dict[str, Any]) -> Heuristic:
    by_kernel = {fitted_of(each).kernel: each for each in results.heuristics}
    if not by_kernel:
        raise UsageError("That plot needs a run of `tune` over several sizes.")
    kernel = values.table("where", where, ("gpu", "kernel")).get("kernel", [*by_kernel])
    return by_kernel[values.axis("kernel", kernel, partial(values.choice, allowed=by_kernel))[0]]
