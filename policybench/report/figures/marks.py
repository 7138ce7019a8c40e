"""Draw charts with matplotlib, each in a panel."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import NullLocator

from policybench.report.chart import Chart, Mark
from policybench.report.figures.style import panels, styled


@styled
def draw(charts: Sequence[Chart], title: str, columns: int = 1, note: str = "") -> Figure:
    """`note` says what is left out."""
    height = max(0.3 * len(each.y.ticks) + 1 if each.y.has_rows else 3.2 for each in charts)
    width = 8 if min(columns, len(charts)) == 1 else 5.5
    figure, every = panels(
        len(charts), columns, (width, height), f"{title}. {note}" if note else title
    )
    for axes, chart in zip(every, charts, strict=True):
        _draw_marks(axes, chart.marks)
        for name, axis, scale in ("x", axes.xaxis, chart.x), ("y", axes.yaxis, chart.y):
            margin = 0 if scale.has_rows else 0.02
            if scale.is_log:
                factor = (scale.end / scale.start) ** margin
                limits = scale.start / factor, scale.end * factor
            else:
                extra = (scale.end - scale.start) * margin
                limits = scale.start - extra, scale.end + extra
            axes.set(**{f"{name}scale": "log" if scale.is_log else "linear", f"{name}lim": limits})
            axis.set_ticks([*scale.ticks], [*scale.ticks.values()])
            axis.set_minor_locator(NullLocator())
            axis.set_label_text(scale.label)
        axes.set_title(textwrap.fill(chart.caption, int(13 * width)))
    legend = {name: colour for chart in charts for name, colour in chart.legend.items()}
    if legend:
        handles = [Patch(color=colour, label=name) for name, colour in legend.items()]
        figure.legend(handles=handles, loc="outside lower center", ncols=min(len(legend), 3))
    return figure


def _draw_marks(axes: Axes, marks: Sequence[Mark]) -> None:
    for mark in marks:
        if mark.kind == "box":
            sides = mark.x_end - mark.x, mark.y_end - mark.y
            axes.add_patch(
                Rectangle((mark.x, mark.y), *sides, color=mark.colour, alpha=mark.opacity, lw=0)
            )
    lines = [mark for mark in marks if mark.kind == "line"]
    segments = [[(line.x, line.y), (line.x_end, line.y_end)] for line in lines]
    style = {"colors": [m.colour for m in lines], "linewidths": [0.7 * m.size for m in lines]}
    axes.add_collection(LineCollection(segments, **style), autolim=False)  # type: ignore[arg-type]
    dots = [mark for mark in marks if mark.kind == "dot"]
    if dots:
        sizes = [1.4 * dot.size**2 for dot in dots]
        colours = [dot.colour for dot in dots]
        axes.scatter([dot.x for dot in dots], [dot.y for dot in dots], sizes, colours, zorder=3)
