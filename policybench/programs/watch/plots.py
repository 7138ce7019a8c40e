"""A watched program's plots."""

from functools import partial
from typing import Any

from matplotlib.figure import Figure

from policybench.api.run import presenter_for
from policybench.errors import UsageError
from policybench.model import values
from policybench.model.symbols import shortened
from policybench.programs.watch.presenter import WatchPresenter
from policybench.programs.watch.rule_blocks import band_charts
from policybench.programs.watch.shares import GAINS
from policybench.report.chart import BLUE, GREY, Chart, Mark, Scale
from policybench.report.figures.marks import draw

_MOST_KERNELS, _MOST_PANELS = 15, 6


def time_by_kernel(data: Any, count: Any = _MOST_KERNELS, **where: Any) -> Figure:
    """A watched program's costliest kernels, each with what was found for it."""
    presenter = presenter_for(data, where, WatchPresenter, "watch")
    rows = presenter.kernels.head(
        values.axis("count", count, partial(values.integer, low=1, high=500))[0]
    )
    if rows.empty:
        raise UsageError("That run recorded no kernel's time. Watch the program again.")
    names = []
    bars = []
    for place, row in enumerate(rows.itertuples()):
        names.append(f"{shortened(presenter.names[row.symbol], 50)}: {row.outcome}")
        colour = BLUE if row.outcome == GAINS else GREY
        bars.append(Mark("box", 0, place - 0.4, colour, 100 * row.share, place + 0.4))
    x = Scale.over("share of all kernels' time, %", [0, 100 * rows["share"].max()])
    chart = Chart("", x, Scale.of_rows(names), bars)
    count = len(presenter.kernels)
    note = f"The costliest {len(rows)} of {count}: choose with count" if count > len(rows) else ""
    return draw([chart], f"Time by kernel: {presenter.heading()}", note=note)


def bands(data: Any, kernel: str | list[str] = "", **where: Any) -> Figure:
    """A watched kernel's ratio against its grid. `kernel` is a part of its symbol."""
    presenter = presenter_for(data, where, WatchPresenter, "watch")
    parts = [each.lower() for each in ([kernel] if isinstance(kernel, str) else kernel)]
    charts = [
        chart
        for symbol, chart in band_charts(presenter.results, presenter.names)
        if any(part in symbol.lower() for part in parts)
    ]
    if not charts:
        raise UsageError("No such kernel was timed at eight grids or more, so there are no bands.")
    note = f"{_MOST_PANELS} of {len(charts)}: choose by kernel" if charts[_MOST_PANELS:] else ""
    title = f"Another policy along the grid, on the {presenter.results.gpu}"
    return draw(charts[:_MOST_PANELS], title, note=note)
