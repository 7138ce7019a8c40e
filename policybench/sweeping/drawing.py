"""Draw a run's heatmaps. matplotlib takes most of a second for each, so many are shared out."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pandas as pd

from policybench.engine.errand import in_a_worker
from policybench.engine.standby import on_standby
from policybench.engine.worker import die_with
from policybench.errors import PolicybenchError
from policybench.report.paging import heatmap_pages

_FEWEST_CORES, _MOST_CORES = 4, 12  # fewer would not make up for a worker's start


@dataclass(frozen=True)
class _Painter:
    """A worker's tool. It forks, which is quick, and is safe there as it is not in the caller."""

    style: dict[Any, Any]

    @classmethod
    def in_callers_style(cls) -> Self:
        style = sys.modules["matplotlib"].rcParams if "matplotlib" in sys.modules else {}
        return cls({key: style[key] for key in style if key != "backend"})

    def preload(self) -> None:
        load_matplotlib()
        sys.modules["matplotlib"].rcParams.update(self.style)

    def draw(self, pages: Mapping[str, pd.DataFrame], cores: int) -> dict[str, bytes]:
        fork = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(cores, fork, die_with, (os.getpid(),)) as pool:
            return dict(zip(pages, pool.map(_image, pages.values()), strict=True))


def load_matplotlib() -> None:
    importlib.import_module("policybench.report.figures.heatmap")


def load_unless_shared() -> None:
    """Ahead of need, if this process is to draw the pages itself."""
    if not _cores():
        load_matplotlib()


def painter_on_standby() -> AbstractContextManager[None]:
    """Inside the block, `heatmap_images` does not have to wait for a worker's imports."""
    return on_standby(_Painter.in_callers_style()) if _cores() else nullcontext()


def heatmap_images(summary: pd.DataFrame) -> dict[str, bytes]:
    """The PNG of each page, by its name."""
    pages = heatmap_pages(summary)
    if cores := min(len(pages), _cores()):
        with suppress(PolicybenchError):  # if the worker is lost, this process can still draw
            draw = partial(_Painter.draw, pages=pages, cores=cores)
            return in_a_worker(_Painter.in_callers_style(), draw)
    return {name: _image(rows) for name, rows in pages.items()}


def _cores() -> int:
    """How many to share the pages between. With none, this process draws them."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    return min(cores, _MOST_CORES) if cores >= _FEWEST_CORES else 0


def _image(rows: pd.DataFrame) -> bytes:
    from policybench.report.figures.heatmap import heatmap
    from policybench.report.figures.style import rendered

    return rendered(heatmap(rows, most=10_000), "png")
