"""Draw a run's heatmaps. matplotlib takes most of a second for each, so many are shared out."""

import importlib
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from typing import Any

import pandas as pd

from policybench.engine.errand import in_a_worker
from policybench.errors import PolicybenchError
from policybench.report.paging import heatmap_pages

_FEWEST_WORKERS, _MOST_WORKERS = 4, 12  # fewer would not make up for their start


@dataclass(frozen=True)
class _Painter:
    """It imports matplotlib late, as that is slow."""

    style: dict[Any, Any] = field(default_factory=dict)

    def preload(self) -> None:
        import matplotlib

        matplotlib.rcParams.update(self.style)

    def draw(self, pages: Mapping[str, pd.DataFrame]) -> dict[str, bytes]:
        from policybench.report.figures.heatmap import heatmap
        from policybench.report.figures.style import rendered

        return {name: rendered(heatmap(rows, most=10_000), "png") for name, rows in pages.items()}


def load_matplotlib() -> None:
    """Ahead of need, while this process would only wait. It also fills the workers' font cache."""
    importlib.import_module("policybench.report.figures.heatmap")


def heatmap_images(summary: pd.DataFrame) -> dict[str, bytes]:
    """The PNG of each page, by its name."""
    pages = heatmap_pages(summary)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    if (workers := min(len(pages), cores, _MOST_WORKERS)) >= _FEWEST_WORKERS:
        with suppress(PolicybenchError):  # if a worker is lost, this process can still draw
            return _shared_out(list(pages.items()), workers)
    return _Painter().draw(pages)


def _shared_out(pages: list[tuple[str, pd.DataFrame]], workers: int) -> dict[str, bytes]:
    callers = sys.modules["matplotlib"].rcParams if "matplotlib" in sys.modules else {}
    painter = _Painter({key: callers[key] for key in callers if key != "backend"})
    shares = [partial(_Painter.draw, pages=dict(pages[n::workers])) for n in range(workers)]
    stop = Event()
    with ThreadPoolExecutor(workers) as pool:
        try:
            drawn = pool.map(partial(in_a_worker, painter, stop=stop), shares)
            return {name: image for share in drawn for name, image in share.items()}
        finally:
            stop.set()
