"""The ratio over cluster size and occupancy. Every other axis gets its own panels."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from policybench.report.figures.panels import PANEL_AXES, PER_ROW, require_few_panels, split
from policybench.report.figures.style import (
    RATIO_COLOURS,
    RATIO_SCALE,
    panels,
    styled,
)
from policybench.report.labels import phrase, short_gpu, value_label, varying, without_default_axes

_KEY = "bold: faster or slower     grey: same     ?: unclear     grey square: no result"


def _grid_labels(rows: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The cluster shapes and the occupancies, in ascending order."""
    shapes = rows.sort_values(["cluster_size", "cluster_shape"])["cluster_shape"].unique()
    counts = rows["blocks_per_sm"].drop_duplicates().sort_values()
    return list(shapes), [value_label("blocks_per_sm", count) for count in counts]


@styled
def heatmap(rows: pd.DataFrame, most: int = 48) -> Figure:
    changing = varying(rows, PANEL_AXES)
    rows = rows.assign(setting=rows.groupby(list(PANEL_AXES), dropna=False, sort=False).ngroup())
    rows = rows.assign(place=pd.factorize(rows["gpu"])[0]).sort_values(
        ["policy", "place", "setting"]
    )
    parts = split(rows, ["policy", "baseline", "gpu", "setting"])
    require_few_panels(len(parts), varying(rows, ["policy", "gpu", *PANEL_AXES]), most)
    xs, ys = _grid_labels(rows)
    settings = rows["setting"].nunique()
    gpus = rows["gpu"].nunique()
    columns = min(settings, PER_ROW) if settings > 1 else min(gpus, 3) if gpus > 1 else 3
    fixed = phrase(
        rows.iloc[0],
        without_default_axes(rows.iloc[0], [a for a in PANEL_AXES if a not in changing]),
    )
    size = (max(2.7, 0.46 * len(xs) + 0.5), 0.3 * len(ys) + 0.85)
    figure, axes = panels(len(parts), columns, size, fixed)
    for number, (panel, part) in enumerate(zip(axes, parts, strict=True)):
        _panel(panel, part, xs, ys)
        first = part.iloc[0]
        where = ", ".join(filter(None, [short_gpu(first["gpu"]), phrase(first, changing)]))
        panel.set_title(f"{first['policy']} / {first['baseline']}\n{textwrap.fill(where, 44)}")
        panel.set_ylabel("blocks per SM" if number % columns == 0 else "")
        panel.set_xlabel("cluster size" if number >= len(parts) - columns else "")
    figure.supxlabel(_KEY, size=8, color="#555555")
    bar = figure.colorbar(
        ScalarMappable(RATIO_SCALE, RATIO_COLOURS), ax=axes, extend="both", aspect=30
    )
    bar.set_ticks([0.5, 0.7, 1, 1.4, 2], labels=["0.5", "0.7", "1", "1.4", "2"])
    bar.ax.yaxis.set_minor_locator(NullLocator())
    bar.set_label("time ratio (under 1 is faster)")
    return figure


def _square_text(row: Any) -> str:
    if not row.verdict or pd.isna(row.ratio):
        return {"skipped": "skip", "failed": "FAIL"}.get(row.status, "")
    return f"{row.ratio:.2f}{'?' if row.verdict == 'unclear' else ''}"


def _text_colour(row: Any) -> str:
    if row.verdict == "same":
        return "#777777"
    return "white" if abs(np.log2(row.ratio)) > 0.6 else "black"


def _panel(axes: Axes, rows: pd.DataFrame, xs: list[str], ys: list[str]) -> None:
    ratios = np.full((len(ys), len(xs)), np.nan)
    for row in rows.itertuples():
        x = xs.index(row.cluster_shape)
        y = ys.index(value_label("blocks_per_sm", row.blocks_per_sm))
        ratios[y, x] = row.ratio
        weight = "bold" if row.verdict in ("faster", "slower") else "normal"
        axes.text(
            x,
            y,
            _square_text(row),
            ha="center",
            va="center",
            size=8,
            color=_text_colour(row),
            weight=weight,
            in_layout=False,
        )
    edges = (np.arange(len(xs) + 1) - 0.5, np.arange(len(ys) + 1) - 0.5)
    axes.pcolormesh(
        *edges, ratios, cmap=RATIO_COLOURS, norm=RATIO_SCALE, edgecolors="white", linewidth=1
    )
    axes.set_xticks(range(len(xs)), xs)
    axes.set_yticks(range(len(ys)), ys)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
