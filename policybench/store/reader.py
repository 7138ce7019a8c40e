"""Find stored runs and read them, finished or not."""

import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from policybench.errors import UsageError
from policybench.model.metadata import Metadata
from policybench.store import files, format_1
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
    if (path / META).exists():
        return [path]
    if inside := sorted(_folders_with(META, path)):
        return inside
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give a run's folder, or a folder of runs.")
    raise UsageError(f"{path} is not a run: there is no {path / META}, nor a run inside it.")


def stopped_watches(path: Path) -> list[Path]:
    """The folders at or inside `path` whose logs have not been made into a run."""
    return [folder.parent for folder in _folders_with(WATCH, path) if folder.name == LOGS]


def _folders_with(file: str, path: Path) -> Iterator[Path]:
    """Symbolic links are followed, and each folder is entered once, so that a loop ends."""
    entered = set()
    for folder, inside, names in os.walk(path, followlinks=True):
        if (real := Path(folder).resolve()) in entered:
            inside.clear()
            continue
        entered.add(real)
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
    common = {name: read_frame(folder, name, meta) for name in COMMON_TABLES}
    return meta, Tables(**common, own={n: read_frame(folder, n, meta) for n in meta.own_tables})


def read_frame(folder: Path, name: str, meta: Metadata) -> pd.DataFrame:
    """A table of a complete run, with all the columns of this release."""
    table = files.read_table(folder, name, meta)
    try:
        frame = table.to_pandas()
    except Exception:  # pandas' own record of the types can be wrong in any way
        raise files.damaged(folder / f"{name}.parquet", "is damaged") from None
    if "kernel" in frame:
        frame = with_later_axes(frame)
    return format_1.upgraded(meta, name, frame) if meta.format_version == 1 else frame
