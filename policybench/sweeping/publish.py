"""The readable files of a run, which follow from its tables: the summary and the plots."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd

from policybench.engine.errand import in_a_worker
from policybench.errors import PolicybenchError
from policybench.report.export import to_csv
from policybench.report.panels import heatmap_pages
from policybench.run import Run
from policybench.store.files import PLOTS, SUMMARY, write_atomically

_FEWEST_HELPERS, _MOST_HELPERS = 4, 12


def write_summary(run: Run, folder: Path) -> None:
    _write(folder / SUMMARY, to_csv(run.summary).encode())


def write_plots(run: Run, folder: Path) -> None:
    """matplotlib takes most of a second for a page, so many are shared out among processes."""
    pages = list(heatmap_pages(run.summary).items())
    helpers = min(len(pages), len(os.sched_getaffinity(0)), _MOST_HELPERS)
    if helpers < _FEWEST_HELPERS:
        return _draw(pages, folder)
    shares = [partial(_draw, pages[start::helpers], folder) for start in range(helpers)]
    with ThreadPoolExecutor(helpers) as pool:
        list(pool.map(partial(in_a_worker, None), shares))


def _draw(pages: Sequence[tuple[str, pd.DataFrame]], folder: Path, backend: None = None) -> None:
    # Here, as matplotlib is slow to import.
    from policybench.report.figures.heatmap import heatmap
    from policybench.report.figures.style import rendered

    for name, rows in pages:
        _write(folder / f"{name}.png", rendered(heatmap(rows, most=10_000), "png"))


def publish(run: Run, folder: Path) -> None:
    write_summary(run, folder)
    write_plots(run, folder / PLOTS)


def _write(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content)
    except OSError as error:
        raise PolicybenchError(
            f"Cannot write {path}: {error.strerror}. The measurements are safe."
        ) from None
