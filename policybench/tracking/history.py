"""`policybench.history`."""

import functools
import logging
import re
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from policybench.analysis.identity import with_consistent_spelling
from policybench.analysis.parameters import with_parameters
from policybench.analysis.samples import number_cells
from policybench.api.run import StrPath, read, runs_at
from policybench.errors import UsageError
from policybench.measuring.git import git
from policybench.model import values
from policybench.model.axes import CELL_COLUMNS
from policybench.model.metadata import Metadata
from policybench.model.policies import CONTROL
from policybench.store.files import read_meta, read_table
from policybench.store.migration import has_stored_means
from policybench.tracking.sides import clock_changes, differences
from policybench.tracking.steps import find_changes

log = logging.getLogger("policybench")
_KEYS = ["gpu", *CELL_COLUMNS]


@dataclass(frozen=True, eq=False, repr=False)
class History:
    runs: pd.DataFrame
    """A row for each run, in git's order or else by time: its folder, GPU, commit and card."""
    times: pd.DataFrame
    """The mean `time_us` of each run and series. A series is a cell and policy on one card."""
    steps: pd.DataFrame
    """A row for each step: the series, the first run after it, the `ratio`, and what `changed`."""
    drifts: pd.DataFrame = field(default_factory=pd.DataFrame)
    """For each series that changed gradually: the run by which that had begun, and the `ratio`."""

    def __repr__(self) -> str:
        runs = values.counted(len(self.runs), "run")
        steps = values.counted(len(self.steps), "step")
        return f"<History of {runs}, with {steps} and {values.counted(len(self.drifts), 'drift')}>"


def history(folder: StrPath, threshold: float = 0.03) -> History:
    """Follow each cell and policy through a folder of runs, and find where its time changed.

    A step or a drift counts if it is at least `threshold` of the time.
    """
    threshold = values.threshold("threshold", threshold)
    if not isinstance(folder, str | PathLike):
        raise values.rejected("history", folder, "the path of one folder of runs")
    root = values.path(folder)
    paths, metas, cells, means = zip(*_read_all(root), strict=True)
    runs = pd.DataFrame(
        {
            "run": [path.relative_to(root).as_posix() for path in paths],
            "created": pd.to_datetime([meta.created for meta in metas]),
            "gpu": [meta.gpu.name for meta in metas],
            "commit": [meta.commit for meta in metas],
            "driver": [meta.gpu.driver_version or "" for meta in metas],
            "card": [f"GPU-{meta.gpu.uuid[:8]}" for meta in metas],
        }
    )
    times, position = _times(cells, means, pd.factorize(runs["card"])[0])
    about = runs.drop(columns="gpu").astype(
        dict.fromkeys(["run", "commit", "driver", "card"], "category")
    )
    about["run"] = about["run"].cat.reorder_categories(runs["run"], ordered=True)
    about = about.take(position).reset_index(drop=True)
    times = pd.concat([about.drop(columns="card"), times, about["card"]], axis=1)
    tables = times, *_changes(times, position, paths, metas, threshold)
    return History(runs, *map(with_parameters, tables))


def _read_all(root: Path) -> list[tuple[Path, Metadata, pa.Table, pa.Table]]:
    found = {}
    for folder in runs_at(root):
        try:
            meta = read_meta(folder)
            if not meta.complete:
                raise UsageError(f"{folder} is incomplete.")
            found[meta.id] = (folder, meta, *_cells_and_means(folder, meta))
        except UsageError as error:
            log.warning("Leaving a run out: %s", error)
    if not found:
        raise UsageError(f"There is no complete run in {root}. Give a folder of runs.")
    runs = sorted(found.values(), key=lambda run: run[1].created)
    # The runs whose commits git knows trade places, to follow its order.
    rank = _git_order([meta.commit for _, meta, *_ in runs], root)
    places = [at for at, run in enumerate(runs) if run[1].commit in rank]
    ordered = sorted((runs[at] for at in places), key=lambda run: rank[run[1].commit])
    for at, run in zip(places, ordered, strict=True):
        runs[at] = run
    return runs


def _git_order(commits: list[str], root: Path) -> dict[str, int]:
    """By the repository of the working directory or of the runs, whichever has more of them."""
    wanted = {commit for commit in commits if re.fullmatch(r"[0-9a-f]{40,64}", commit)}
    command = ["rev-list", "--date-order", "--reverse", "--ignore-missing", "--stdin"]
    orders: list[list[str]] = [[]]
    for folder in (Path(), root) if len(wanted) > 1 else ():
        listed = git(folder, *command, given="\n".join(wanted))
        orders.append([commit for commit in listed.split() if commit in wanted])
    longest = max(orders, key=len)
    return {commit: at for at, commit in enumerate(longest)}


def _cells_and_means(folder: Path, meta: Metadata) -> tuple[pa.Table, pa.Table]:
    """Two small files, where those are up to date. Reading the whole run is far slower."""
    columns = [*_KEYS, "status"]
    if has_stored_means(meta):
        cells = read_table(folder, "cells", meta)
        if set(columns) <= set(cells.column_names):
            return cells.select(columns), read_table(folder, "means", meta)
    run = read(folder)
    return pa.Table.from_pandas(run.tables.cells[columns]), pa.Table.from_pandas(run.means)


def _times(
    cells: tuple[pa.Table, ...], means: tuple[pa.Table, ...], cards: Any
) -> tuple[pd.DataFrame, Any]:
    """The times, sorted by series and then by date, and the position of each row's run.

    All the runs are converted to pandas together, which is quicker.
    """
    all_cells, rows = (
        pa.concat_tables(tables, promote_options="permissive").to_pandas(
            strings_to_categorical=True
        )
        for tables in (cells, means)
    )
    position = np.repeat(np.arange(len(means)), [len(table) for table in means])
    first_cell = np.cumsum([0, *(len(table) for table in cells)])
    cell_row = first_cell[position] + rows["cell"].to_numpy()
    (newest_first,) = with_consistent_spelling(all_cells[["params"]][::-1])
    all_cells["params"] = newest_first["params"].astype("category")
    card = np.repeat(cards, np.diff(first_cell))
    identity, _ = number_cells(all_cells.assign(card=card), [*_KEYS, "card"])
    policy, names = pd.factorize(rows["policy"])
    series = identity.to_numpy()[cell_row] * len(names) + policy

    wanted = (all_cells["status"] == "ok").to_numpy()[cell_row] & (
        rows["policy"] != CONTROL
    ).to_numpy()
    order = np.flatnonzero(wanted)[np.argsort(series[wanted], kind="stable")]
    parts = (
        all_cells[_KEYS].take(cell_row[order]),
        rows[["policy", "time_us", "error_us"]].take(order),
    )
    times = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    return times.assign(series=pd.factorize(series[order])[0]), position[order]


def _changes(
    times: pd.DataFrame,
    position: Any,
    paths: tuple[Path, ...],
    metas: tuple[Any, ...],
    threshold: float,
) -> tuple[pd.DataFrame, pd.DataFrame]:

    time_us = times["time_us"].to_numpy()
    error_us = times["error_us"].to_numpy()
    starts = np.flatnonzero(np.diff(times["series"], prepend=-1))
    found: tuple[list[Any], list[Any]] = [], []
    for start, end in zip(starts, [*starts[1:], len(times)], strict=False):
        series_steps, drift = find_changes(
            time_us[start:end], error_us[start:end], threshold, len(starts)
        )
        for rows, changes in zip(found, (series_steps, filter(None, [drift])), strict=True):
            rows += [(start + at, old, new) for at, old, new in changes]
    steps, drifts = (_table(times, rows) for rows in found)

    @functools.cache
    def between(old: int, new: int) -> dict[str, str]:
        clocks = clock_changes([read(paths[old])], [read(paths[new])])
        return differences([metas[old]], [metas[new]]) | clocks

    changed = []
    for (row, *_), kernel in zip(found[0], steps["kernel"], strict=True):
        moved = between(position[row - 1], position[row])
        names = (n for n in moved if not n.startswith("source of ") or n == f"source of {kernel}")
        changed.append("; ".join(f"{name} {moved[name]}" for name in names) or "nothing recorded")
    steps = steps.assign(changed=pd.array(changed, str), card=steps.pop("card"))
    steps, drifts = (
        table.assign(place=[position[row] for row, *_ in rows])
        .sort_values(["place", "ratio"], ascending=[True, False], ignore_index=True)
        .drop(columns="place")
        for table, rows in zip((steps, drifts), found, strict=True)
    )
    return steps, drifts


def _table(times: pd.DataFrame, found: list[tuple[int, float, float]]) -> pd.DataFrame:
    rows = times.take(np.array([row for row, _, _ in found], np.int64))
    table = rows.drop(columns=["time_us", "error_us"]).reset_index(drop=True)
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), str))
    table["before_us"], table["after_us"] = np.reshape([each[1:] for each in found], (-1, 2)).T
    return table.assign(ratio=table["after_us"] / table["before_us"])
