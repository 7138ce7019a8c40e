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
from policybench.analysis.verdicts import as_judged
from policybench.api.run import Run, combined, parts_of, read
from policybench.errors import PolicybenchError
from policybench.model.policy_table import table_text
from policybench.report.figures.panels import heatmap_pages
from policybench.report.presenters.base import presenter_of
from policybench.report.text.export import to_csv
from policybench.store.files import write_atomically
from policybench.store.folders import PLOTS, POLICY_TABLE, SUMMARY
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
    _write(folder / SUMMARY, to_csv(results.summary).encode())
    gets_rules = any(record.gets_rules for record in results.meta.kernels.values())
    if gets_rules and not (folder / POLICY_TABLE).exists():  # a person may have edited it
        _write(folder / POLICY_TABLE, table_text(results.policy_table, results.table_note).encode())
    _write_plots([results], folder / PLOTS)


def _write_plots(parts: Sequence[Results], folder: Path) -> None:
    rows = stacked(presenter_of(part).heatmap_rows() for part in parts)
    for name, image in heatmap_images(as_judged(rows)).items():
        _write(folder / f"{name}.png", image)


def _write(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content)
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
    if cores := min(len(pages), _plotting_cores()):
        with suppress(PolicybenchError):  # if the worker is lost, this process can still draw
            draw = partial(_Plotter.draw, pages=pages, cores=cores)
            return call_in_worker(_Plotter.in_callers_style(), draw)
    return {name: _image(rows) for name, rows in pages.items()}


def _plotting_cores() -> int:
    """How many cores to share the pages between, or 0 if this process should draw them."""
    return min(process.cores(), _MOST_CORES) if process.cores() >= _FEWEST_CORES else 0


def _image(rows: pd.DataFrame) -> bytes:
    from policybench.report.figures.heatmap import heatmap
    from policybench.report.figures.style import rendered

    return rendered(heatmap(rows, most=10_000), "png")
