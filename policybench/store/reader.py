"""Find stored runs and read them, finished or not."""

from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.model.metadata import Metadata
from policybench.store.files import read_frame, read_meta
from policybench.store.folders import JOURNAL, META
from policybench.store.journal import read_journal
from policybench.store.tables import Tables, build_tables, table_names, with_later_axes

_LATER_COLUMNS: dict[str, dict[str, Any]] = {
    "conditions": {"timing_s": float("nan"), "elapsed_s": float("nan")},
    "cells": {"grid_shape": "", "block_shape": "", "symbol": "", "warnings": ""},
}
"""What a run that was stored without them reads as."""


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
    if inside := sorted(meta.parent for meta in path.rglob(META)):
        return inside
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give a run's folder, or a folder of runs.")
    raise UsageError(f"{path} is not a run: there is no {path / META}, nor a run inside it.")


def read_run(folder: Path) -> tuple[Metadata, Tables]:
    meta = read_meta(folder)
    if not meta.complete:
        try:
            entries = read_journal(folder / JOURNAL, meta.id)
            return meta, build_tables(meta, entries.planned, entries.measurements, entries.search)
        except UsageError:
            meta = read_meta(folder)  # its sweep may have finished just now
            if not meta.complete:
                raise
    tables = {name: read_frame(folder, name, meta.id) for name in table_names(meta)}
    for name in ("cells", "samples"):
        tables[name] = with_later_axes(tables[name])
    for name, columns in _LATER_COLUMNS.items():
        tables[name] = tables[name].assign(
            **{k: v for k, v in columns.items() if k not in tables[name]}
        )
    if "sm_count" not in (cells := tables["cells"]):
        cells["sm_count"] = cells["blocks"] * 0 + meta.gpu.sm_count  # null where it never launched
    return meta, Tables(**tables)
