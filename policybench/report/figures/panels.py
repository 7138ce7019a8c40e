"""Which rows share a panel, and which panels share a page. It needs no matplotlib."""

import re
from collections.abc import Sequence

import pandas as pd

from policybench.analysis.summary import without_baseline
from policybench.errors import UsageError
from policybench.model.axes import CONDITIONS, GRID_AXES, SHOWN_COLUMNS
from policybench.report.labels import varying

PANEL_AXES = tuple(c for c in SHOWN_COLUMNS if c not in ("cluster_shape", "blocks_per_sm"))
"""The axes that a heatmap does not show. Each combination of them gets a panel."""
PER_ROW = 4
_MOST_NAME_BYTES = 80


def require_few_panels(count: int, axes: Sequence[str], most: int = 36) -> None:
    """Refuse too many panels, rather than average over an axis that the plot does not show."""
    if count > most:
        raise UsageError(
            f"That would take {count:,} panels. Choose a value for some of: {', '.join(axes)} "
            "(as keyword arguments, or with --where AXIS=VALUE)."
        )


def split(rows: pd.DataFrame, axes: Sequence[str]) -> list[pd.DataFrame]:
    if not axes:
        return [rows]
    return [group for _, group in rows.groupby(list(axes), dropna=False, sort=False, observed=True)]


def heatmap_pages(summary: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each page, by file name. A kernel with many panels gets several pages."""
    rows = without_baseline(summary)
    taken = set()
    pages = {}
    for kernel, of_kernel in rows.groupby("kernel", sort=False):
        stem = re.sub(r"[^\w.-]+", "_", kernel).strip("._") or "kernel"
        stem = stem.encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
        chunks = _chunks(of_kernel)
        for number, chunk in enumerate(chunks, start=1):
            name = stem if len(chunks) == 1 else f"{stem}-{number}"
            while name.lower() in taken:
                name += "_"
            taken.add(name.lower())
            pages[name] = pd.concat(chunk)
    return pages


def _chunks(rows: pd.DataFrame) -> list[list[pd.DataFrame]]:
    grouped = [split(rows, PANEL_AXES)]
    if len(grouped[0]) > PER_ROW:  # keep together the ones to compare: grids, or else conditions
        together = varying(rows, GRID_AXES) or varying(rows, CONDITIONS)[:1]
        pages = split(rows, [axis for axis in PANEL_AXES if axis not in together])
        grouped = [split(page, PANEL_AXES) for page in pages]
    return [each[i : i + PER_ROW] for each in grouped for i in range(0, len(each), PER_ROW)]
