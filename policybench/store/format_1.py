"""What it takes to open a run of format version 1."""

import json
import zlib
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from policybench.model.axes import UNKNOWN_CONDITIONS
from policybench.model.kinds import WatchedRun
from policybench.model.metadata import Metadata

_SEAL, _DIGITS = b"policybench-crc32:", 8
_LATER_COLUMNS: dict[str, dict[str, Any]] = {
    "conditions": {"timing_s": float("nan"), "elapsed_s": float("nan")},
    "cells": {"grid_shape": "", "block_shape": "", "symbol": "", "warnings": ""},
}
"""What a run that was stored without them reads as."""


def with_kinds(document: dict[str, Any]) -> dict[str, Any]:
    """Its run.json names no kinds. They follow from which fields it has."""
    kernels = document["kernels"]
    records = {name: {**record, "kind": _record_kind(record)} for name, record in kernels.items()}
    return {**document, "kernels": records, "kind": _run_kind(document)}


def as_stored(document: dict[str, Any]) -> dict[str, Any]:
    for each in (document, *document["kernels"].values()):
        del each["kind"]
    for launch in (k for each in document["kernels"].values() for k in each.get("launches", ())):
        launch.pop("in_graphs", None)
    if "program" in document:
        fields = "command", "options", "exit_statuses", "busy_us", "notes"
        document["program"] = {name: document["program"][name] for name in fields}
    return document


def upgraded(meta: Metadata, name: str, table: pd.DataFrame) -> pd.DataFrame:
    later = _LATER_COLUMNS.get(name, {})
    table = table.assign(**{key: value for key, value in later.items() if key not in table})
    if name == "cells" and "sm_count" not in table:
        table["sm_count"] = table["blocks"] * 0 + meta.gpu.sm_count  # null where it never launched
    if isinstance(meta, WatchedRun) and "l2" in table:  # these held a sweep's defaults
        table = table.assign(**UNKNOWN_CONDITIONS)
    return table


def is_intact(content: bytes, file: pq.ParquetFile, table: pa.Table) -> bool:
    """A table's file holds a CRC of all its other bytes, or in the first runs no checksum."""
    before, seal, after = content.rpartition(_SEAL)
    if seal:
        return after[:_DIGITS] == b"%08x" % zlib.crc32(after[_DIGITS:], zlib.crc32(before))
    # Parquet's own checksums leave out the footer, so what it says twice must agree.
    table.validate(full=True)
    described = json.loads(written := table.schema.metadata[b"pandas"])["columns"]
    names = ([each[key] for each in described] for key in ("name", "field_name"))
    return (
        table.num_rows == file.metadata.num_rows
        and written == file.metadata.metadata[b"pandas"]
        and all(each == table.column_names for each in names)
    )


def _run_kind(document: dict[str, Any]) -> str:
    if "program" in document:
        return "watch-1"
    if "tuning" in document:
        return "tune"
    records = document["kernels"].values()
    return "measure" if any("launches" in r and "target" not in r for r in records) else "sweep"


def _record_kind(record: dict[str, Any]) -> str:
    if "launches" in record:
        return "caller"
    return "source" if "definition" in record else "built-in"
