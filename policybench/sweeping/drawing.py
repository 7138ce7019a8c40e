"""Draw a run's heatmaps. matplotlib takes most of a second for each, so many are shared out."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd

from policybench.engine.errand import in_a_worker
from policybench.report.panels import heatmap_pages

_FEWEST_WORKERS, _MOST_WORKERS = 4, 12


def heatmap_images(summary: pd.DataFrame) -> dict[str, bytes]:
    """PNG files, by name."""
    pages = list(heatmap_pages(summary).items())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    workers = min(len(pages), cores, _MOST_WORKERS)
    if workers < _FEWEST_WORKERS:  # they would not make up for their start
        return _draw(dict(pages))
    shares = [partial(_draw, dict(pages[start::workers])) for start in range(workers)]
    with ThreadPoolExecutor(workers) as pool:
        drawn = pool.map(partial(in_a_worker, None), shares)
        return {name: image for share in drawn for name, image in share.items()}


def _draw(pages: Mapping[str, pd.DataFrame], backend: None = None) -> dict[str, bytes]:
    # Here, as matplotlib is slow to import.
    from policybench.report.figures.heatmap import heatmap
    from policybench.report.figures.style import rendered

    return {f"{name}.png": rendered(heatmap(rows, 10_000), "png") for name, rows in pages.items()}
