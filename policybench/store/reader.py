"""Find stored runs and read them, finished or not."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from policybench.errors import UsageError
from policybench.model.metadata import FORMAT, Metadata
from policybench.store import files, migration
from policybench.store.folders import JOURNAL, LOGS, META, WATCH
from policybench.store.journal import read_journal
from policybench.store.tables import COMMON_TABLES, Tables, build_tables, with_later_axes


def find_runs(path: Path) -> list[Path]:
    """The run at `path`, or the runs inside it at any depth."""
    try:
        return _runs_at(path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def _runs_at(path: Path) -> list[Path]:
    if path.name == META:
        return [path.parent]
    if _holds_run(path):
        return [path]
    inside = sorted(_folders_with(META, path))
    if inside:
        # A watched program may have a run.json of its own.
        return [folder for folder in inside if _holds_run(folder)] or inside
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give a run's folder, or a folder of runs.")
    raise UsageError(f"{path} is not a run: there is no {path / META}, nor a run inside it.")


def _holds_run(folder: Path) -> bool:
    has_meta = (folder / META).is_file()
    has_tables = (folder / "cells.parquet").exists() or (folder / JOURNAL).exists()
    return has_meta and (has_tables or FORMAT.encode() in (folder / META).read_bytes())


def stopped_watches(path: Path) -> list[Path]:
    """The folders of logs, at or inside `path`, that have not been made into a run."""
    found = _folders_with(WATCH, path)
    return [each for each in found if each.name == LOGS or _holds_logs_of_0_1(each)]


def _holds_logs_of_0_1(folder: Path) -> bool:
    return folder.name == "logs" and (folder / "lock").exists()


def _folders_with(file: str, path: Path) -> Iterator[Path]:
    """Symbolic links are followed, and each folder is entered once, so that a loop ends."""
    entered = set()
    for folder, inside, names in os.walk(path, followlinks=True):
        real = Path(folder).resolve()
        if real in entered:
            inside.clear()
            continue
        entered.add(real)
        inside[:] = [name for name in inside if not name.startswith(".policybench")]
        # A run that is here both in itself and as a link goes by its own name.
        inside.sort(key=lambda name: (Path(folder, name).is_symlink(), name))
        if file in names:
            yield Path(folder)


def read_run(folder: Path) -> tuple[Metadata, Tables]:
    meta = files.read_meta(folder)
    if not meta.complete:
        try:
            entries = read_journal(folder / JOURNAL, meta.id)
            return meta, build_tables(meta, entries.planned, entries.measurements, entries.latest)
        except UsageError:
            meta = files.read_meta(folder)  # its sweep may have finished just now
            if not meta.complete:
                raise
    stored = {n: read_frame(folder, n, meta) for n in COMMON_TABLES if n in meta.common_tables}
    own_tables = {name: read_frame(folder, name, meta) for name in meta.own_tables}
    if len(stored) == len(COMMON_TABLES):
        return meta, Tables(**stored, own=own_tables)
    return meta, replace(build_tables(meta, [], [], {}), **stored, own=own_tables)


def read_frame(folder: Path, name: str, meta: Metadata) -> pd.DataFrame:
    """A table of a complete run, with all the columns of this release."""
    return migration.upgraded_table(meta, name, partial(_as_stored, folder, meta))


def _as_stored(folder: Path, meta: Metadata, name: str) -> pd.DataFrame:
    table = files.read_table(folder, name, meta)
    try:
        frame = table.to_pandas()
    except Exception:  # pandas' own record of the types can be wrong in any way
        raise files.damaged(folder / f"{name}.parquet", "is damaged") from None
    return with_later_axes(frame) if "kernel" in frame else frame
