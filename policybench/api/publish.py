"""Write the files of a run that are derived from its tables: the summary and the plots."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import pandas as pd

from policybench.analysis.results import Results, stacked
from policybench.api.run import Run, combined, parts_of, read
from policybench.errors import PolicybenchError
from policybench.model.policy_table import table_text
from policybench.report.figures.panels import heatmap_pages
from policybench.report.presenters.cells import with_cells
from policybench.report.size_charts import Panels, overviews
from policybench.report.text.export import to_csv
from policybench.store.folders import PLOTS, POLICY_TABLE, SUMMARY, slug
from policybench.store.ownership import write_unless_taken
from policybench.workers import process
from policybench.workers.main import die_with
from policybench.workers.standby import call_in_worker, on_standby


def published(folders: Sequence[Path], out: Path) -> Run:
    parts = [read(folder) for folder in folders]
    for part, folder in zip(parts, folders, strict=True):
        publish(part, folder)
    together = combined(parts)
    if len(parts) > 1:
        _write_plots(parts_of(together), out / PLOTS)
    return together


def publish(results: Results, folder: Path) -> None:
    _write(folder / SUMMARY, to_csv(results.public(results.summary)).encode())
    if any(record.gets_rules for record in results.meta.kernels.values()):
        _write(folder / POLICY_TABLE, table_text(results.policy_table, results.table_note).encode())
    for name, text in results.files().items():
        _write(folder / name, text.encode())
    _write_plots([results], folder / PLOTS)


def _write_plots(parts: Sequence[Results], folder: Path) -> None:
    sweeps = [each.results for each in with_cells(parts) if each.lists_verdicts]
    if not sweeps:
        return
    by_size = overviews(sweeps)
    rows = stacked(part.summary for part in sweeps)
    images = heatmap_images(rows[~rows["kernel"].isin(by_size)])
    for kernel, plots in by_size.items():
        for name, panels in plots.items():
            images[f"{slug(kernel)[:80]}-{name}"] = _image_of_sizes(panels)
    for name, image in images.items():
        _write(folder / f"{name}.png", image)


def _write(path: Path, content: bytes) -> None:
    try:
        write_unless_taken(path, content)
    except OSError as error:
        raise PolicybenchError(
            f"Cannot write {path}: {error.strerror}. The measurements are safe."
        ) from None


_FEWEST_CORES, _MOST_CORES = 4, 12  # with fewer cores, starting a worker costs more than it saves


@dataclass(frozen=True)
class _Plotter:
    """Draws the plots in a worker. Forking is quick, and is safe there but not in the caller."""

    style: dict[Any, Any]

    @classmethod
    def in_callers_style(cls) -> Self:
        style = sys.modules["matplotlib"].rcParams if "matplotlib" in sys.modules else {}
        return cls({key: style[key] for key in style if key != "backend"})

    def preload(self) -> None:
        load_matplotlib()
        sys.modules["matplotlib"].rcParams.update(self.style)
        sys.modules["policybench.report.figures.style"].load_fonts()

    def draw(self, pages: Mapping[str, pd.DataFrame], cores: int) -> dict[str, bytes]:
        fork = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(cores, fork, die_with, (os.getpid(),)) as pool:
            return dict(zip(pages, pool.map(_image, pages.values()), strict=True))


def load_matplotlib() -> None:
    importlib.import_module("policybench.report.figures.heatmap")


def preload_plotting() -> None:
    """Import matplotlib early, if this process will draw the pages itself."""
    if not _plotting_cores():
        load_matplotlib()


def plotter_on_standby() -> AbstractContextManager[None]:
    """Inside the block, `heatmap_images` does not have to wait for a worker's imports."""
    return on_standby(_Plotter.in_callers_style()) if _plotting_cores() else nullcontext()


def heatmap_images(summary: pd.DataFrame) -> dict[str, bytes]:
    """The PNG of each page, by its name."""
    pages = heatmap_pages(summary)
    cores = min(len(pages), _plotting_cores())
    if cores:
        with suppress(PolicybenchError):  # if the worker is lost, this process can still draw
            draw = partial(_Plotter.draw, pages=pages, cores=cores)
            return call_in_worker(_Plotter.in_callers_style(), draw)
    return {name: _image(rows) for name, rows in pages.items()}


def _plotting_cores() -> int:
    """How many cores to share the pages between, or 0 if this process should draw them."""
    return min(process.cores(), _MOST_CORES) if process.cores() >= _FEWEST_CORES else 0


def _image_of_sizes(panels: Panels) -> bytes:
    from policybench.report.figures.marks import draw
    from policybench.report.figures.style import rendered

    return rendered(draw(panels.charts, panels.title, panels.columns, panels.note), "png")


def _image(rows: pd.DataFrame) -> bytes:
    from policybench.report.figures.heatmap import heatmap
    from policybench.report.figures.style import rendered

    return rendered(heatmap(rows, most=10_000), "png")
