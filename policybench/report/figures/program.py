"""A watched program's pictures, and a search's: drawn from the charts that a page has."""

import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from policybench.report.figures.style import panels, styled
from policybench.report.text.band_chart import BandChart
from policybench.report.text.dot_chart import DotChart

_BLUE, _RED, _GREY = "#0072B2", "#D55E00", "#999999"


@styled
def time_by_kernel(rows: Sequence[tuple[str, float, str, bool]], title: str) -> Figure:
    """Each row has a name, a share, a finding, and whether that is a gain."""
    figure, (axes,) = panels(1, 1, (8, 0.3 * len(rows) + 0.2), title)
    names, shares, findings, gains = zip(*rows, strict=True)
    bars = axes.barh(range(len(rows)), shares, color=[_BLUE if each else _GREY for each in gains])
    axes.bar_label(bars, findings, padding=4)
    axes.set_yticks(range(len(rows)), names)
    axes.set(xlim=(0, 1.45 * max(shares)), xlabel="share of all kernels' time")
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


@styled
def bands(charts: Sequence[BandChart]) -> Figure:
    title = "A dot is one launch shape, a line pools its neighbours, and a shaded band is a rule"
    figure, every = panels(len(charts), 1, (8, 2.6), title)
    for axes, chart in zip(every, charts, strict=True):
        pad = (chart.points[-1][0] - chart.points[0][0]) / 400
        for first, last in chart.rules:
            axes.axvspan(first - pad, last + pad, color=_BLUE, alpha=0.2, linewidth=0)
        axes.axhline(1, color="black", linewidth=0.6)
        axes.plot(*zip(*chart.points, strict=True), ".", color=_GREY)
        for first, last, ratio in chart.levels:
            axes.plot([first - pad, last + pad], [ratio, ratio], color=_RED, linewidth=2)
        axes.set(title=textwrap.fill(chart.caption, 110), xlabel=chart.unit, ylabel="ratio")
        axes.set_ylim(chart.ticks[0], chart.ticks[-1])
    return figure


@styled
def search(charts: Sequence[DotChart]) -> Figure:
    height = 0.3 * max(len(chart.rows) for chart in charts) + 1
    figure, every = panels(len(charts), 1, (8, height), "What tune searched")
    for axes, chart in zip(every, charts, strict=True):
        for place, (_, dots) in enumerate(chart.rows):
            colours = [{"faster": _BLUE, "slower": _RED}.get(dot.style, _GREY) for dot in dots]
            sizes = [70 if dot.is_large else 10 for dot in dots]
            axes.scatter([dot.value for dot in dots], [place] * len(dots), sizes, colours)
        axes.set(xscale="log", xlabel=chart.axis, title=textwrap.fill(chart.caption, 110))
        axes.set_xticks(chart.ticks, map(chart.label, chart.ticks))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_yticks(range(len(chart.rows)), [label for label, _ in chart.rows])
        axes.set_ylim(len(chart.rows) - 0.5, -0.5)
    return figure
