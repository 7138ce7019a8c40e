"""The ratio over cluster size and occupancy. Every other axis gets its own panels."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from policybench.report.labels import phrase, short_gpu, telling_axes, value_label

_SCALE = LogNorm(0.5, 2.0)  # fixed and centred on 1, so that any two plots can be compared
_COLOURS = colormaps["RdBu_r"].with_extremes(bad="#d4d4d4")
_KEY = "bold: faster or slower     grey: same     ?: unclear     grey square: no result"
_PANEL_AXES = ("params", "block_size", "waves", "grid", "launch", "l2")
_MAX_COLUMNS = 4


def heatmaps(summary: pd.DataFrame) -> Iterator[tuple[str, Figure]]:
    """A file name and a figure for each kernel; several, where its panels would not fit in one."""
    rows = summary[summary["policy"] != summary["baseline"]]
    for kernel, own in rows.groupby("kernel", sort=False):
        varying = [axis for axis in telling_axes(own) if axis in _PANEL_AXES]
        # The grid's values stay on one page if they can, as they are the ones to compare.
        pages = [axis for axis in varying if axis not in ("waves", "grid")]
        if len(own.drop_duplicates(list(_PANEL_AXES))) <= _MAX_COLUMNS:
            pages = []
        chunks = [chunk for page in _split(own, pages) for chunk in _chunks(page)]
        stem = re.sub(r"[^\w.-]+", "_", kernel).lstrip(".")
        for number, chunk in enumerate(chunks, start=1):
            with rc_context({"text.parse_math": False, "font.size": 9}):
                figure = _figure(chunk)
            yield (stem if len(chunks) == 1 else f"{stem}-{number}"), figure


def _split(rows: pd.DataFrame, axes: Any) -> list[pd.DataFrame]:
    if not axes:
        return [rows]
    return [group for _, group in rows.groupby(list(axes), dropna=False, sort=False)]


def _chunks(rows: pd.DataFrame) -> list[pd.DataFrame]:
    panels = _split(rows, _PANEL_AXES)
    return [pd.concat(panels[i : i + _MAX_COLUMNS]) for i in range(0, len(panels), _MAX_COLUMNS)]


def _figure(rows: pd.DataFrame) -> Figure:
    rows = rows.assign(
        y=[value_label("blocks_per_sm", count) for count in rows["blocks_per_sm"]],
        column=rows.groupby(list(_PANEL_AXES), dropna=False, sort=False).ngroup(),
    )
    xs = list(rows.sort_values(["cluster_size", "cluster_shape"])["cluster_shape"].unique())
    ys = list(rows.sort_values("blocks_per_sm")["y"].unique())
    bands = _split(rows.sort_values("policy", kind="stable"), ["policy", "baseline", "gpu"])
    columns = rows["column"].max() + 1
    varying = [axis for axis in telling_axes(rows) if axis in _PANEL_AXES]

    width, height = max(2.6, 0.46 * len(xs) + 0.3), 0.3 * len(ys) + 0.62
    figure = Figure(
        (max(7.0, columns * width + 1.6), len(bands) * height + 1.3), 110, layout="constrained"
    )
    grid = figure.subplots(len(bands), columns, squeeze=False)
    for band, band_axes in zip(bands, grid, strict=True):
        first = band.iloc[0]
        for column, axes in enumerate(band_axes):
            _panel(axes, band[band["column"] == column], xs, ys)
            setting = phrase(rows[rows["column"] == column].iloc[0], varying)
            what = f"{first['policy']} / {first['baseline']}"
            axes.set_title(
                f"{what}\n{', '.join(filter(None, [short_gpu(first['gpu']), setting]))}", size=9
            )
        band_axes[0].set_ylabel("blocks per SM")
    for axes in grid[-1]:
        axes.set_xlabel("cluster size")

    fixed = phrase(rows.iloc[0], [axis for axis in _PANEL_AXES if axis not in varying])
    figure.suptitle(f"{rows['kernel'].iloc[0]} ({fixed})", weight="bold", size=11)
    figure.supxlabel(_KEY, size=8, color="#555555")
    bar = figure.colorbar(ScalarMappable(_SCALE, _COLOURS), ax=grid, extend="both", aspect=30)
    bar.set_ticks([0.5, 0.7, 1, 1.4, 2], labels=["0.5", "0.7", "1", "1.4", "2"])
    bar.ax.yaxis.set_minor_locator(NullLocator())
    bar.set_label("time ratio (under 1 is faster)")
    return figure


def _panel(axes: Axes, rows: pd.DataFrame, xs: list[str], ys: list[str]) -> None:
    ratios = np.full((len(ys), len(xs)), np.nan)
    for row in rows.itertuples():
        x, y = xs.index(row.cluster_shape), ys.index(row.y)
        ratios[y, x] = row.ratio
        text, style = _annotation(row)
        axes.text(x, y, text, ha="center", va="center", in_layout=False, **style)
    edges = (np.arange(len(xs) + 1) - 0.5, np.arange(len(ys) + 1) - 0.5)
    axes.pcolormesh(*edges, ratios, cmap=_COLOURS, norm=_SCALE, edgecolors="white", linewidth=1)
    axes.set_xticks(range(len(xs)), xs)
    axes.set_yticks(range(len(ys)), ys)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _annotation(row: Any) -> tuple[str, dict[str, Any]]:
    if not row.verdict:
        words = {"skipped": "skip", "failed": "FAIL"}
        return words.get(row.status, ""), {"size": 7, "color": "#444444"}
    ink = "white" if abs(np.log2(row.ratio)) > 0.6 else "black"
    if row.verdict == "unclear":
        return f"{row.ratio:.2f}?", {"size": 8, "color": ink, "style": "italic"}
    if row.verdict == "same":
        return f"{row.ratio:.2f}", {"size": 8, "color": "#8a8a8a"}
    return f"{row.ratio:.2f}", {"size": 8.5, "color": ink, "weight": "bold"}
