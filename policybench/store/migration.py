"""Bring a run of an earlier format up to this one, as it is read. No other code knows of versions.

Version 2 also stored a sweep's settings and tables for `watch` and `verify`. Those are not read.
"""

import hashlib
import json
import zlib
from collections.abc import Callable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from policybench.model.axes import UNKNOWN_CONDITIONS
from policybench.model.commands import masked_command
from policybench.model.metadata import Metadata
from policybench.model.policies import UNSET

_SEAL, _DIGITS = b"policybench-crc32:", 8
_LATER_COLUMNS: dict[str, dict[str, Any]] = {
    "conditions": {"timing_s": float("nan"), "elapsed_s": float("nan")},
    "cells": {"grid_shape": "", "block_shape": "", "symbol": "", "warnings": ""},
}
_BY_DURATION = (
    "This run judged each kernel by its own duration, which misleads where kernels overlap. "
    "Check its table with `policybench verify`, or watch again."
)


def upgraded_document(document: dict[str, Any]) -> dict[str, Any]:
    """Versions 1 and 2 stored secrets. Version 1 names no kinds, which follow from its fields."""
    for record in filter(None, map(document.get, ("program", "verification"))):
        record["command"] = masked_command(record["command"])
    if document.get("format_version") != 1:
        return document
    for record in document["kernels"].values():
        record["kind"] = _record_kind(record)
    if "program" in document:
        _upgrade_program(document)
    return {**document, "kind": _run_kind(document)}


def upgraded_table(meta: Metadata, name: str, read: Callable[[str], pd.DataFrame]) -> pd.DataFrame:
    """`read` gives a table as it was stored."""
    if meta.format_version != 1:
        return read(name)
    if name == "windows":
        return _windows_from_durations(meta, read("samples"))
    table = read(name)
    later = _LATER_COLUMNS.get(name, {})
    table = table.assign(**{key: value for key, value in later.items() if key not in table})
    if name == "cells" and "sm_count" not in table:
        table["sm_count"] = table["blocks"] * 0 + meta.gpu.sm_count  # null where it never launched
    if meta.command_name == "watch" and "l2" in table:  # these held a sweep's defaults
        table = table.assign(**UNKNOWN_CONDITIONS)
    return table


def has_stored_means(meta: Metadata) -> bool:
    """The means of version 1 count stalls, and so are of no use."""
    return meta.format_version > 1 and "means" in meta.common_tables


def is_intact(meta: Metadata, name: str, content: bytes, file: pq.ParquetFile) -> bool:
    """In version 1 a file holds a CRC of all its other bytes, or in the first runs no checksum."""
    if meta.format_version > 1:
        return hashlib.sha256(content).hexdigest() == meta.checksums[name]
    before, seal, after = content.rpartition(_SEAL)
    if seal:
        return after[:_DIGITS] == b"%08x" % zlib.crc32(after[_DIGITS:], zlib.crc32(before))
    return _agrees_with_its_footer(file.read(), file)


def _agrees_with_its_footer(table: pa.Table, file: pq.ParquetFile) -> bool:
    """Parquet's own checksums leave out the footer, so what it says twice must agree."""
    table.validate(full=True)
    written = table.schema.metadata[b"pandas"]
    described = json.loads(written)["columns"]
    names = ([each[key] for each in described] for key in ("name", "field_name"))
    return (
        table.num_rows == file.metadata.num_rows
        and written == file.metadata.metadata[b"pandas"]
        and all(each == table.column_names for each in names)
    )


def _upgrade_program(document: dict[str, Any]) -> None:
    program = document["program"]
    program["work_us"] = program["busy_us"]
    (record,) = document["kernels"].values()
    if record["launches"]:
        program["notes"] = [*program["notes"], _BY_DURATION]
    for launch in record["launches"]:
        share_in_graphs = launch["in_graphs_us"] / (launch["busy_us"] or 1)
        launch["in_graphs"] = round(launch["count"] * share_in_graphs)


def _windows_from_durations(meta: Metadata, samples: pd.DataFrame) -> pd.DataFrame:
    """Each sample is a window of one launch, under its own policy or the one that differs."""
    (record,) = meta.kernels.values()
    present = samples["params"].map(lambda params: record.policy_in_force(params, UNSET))
    other = present.map(lambda policy: "SPREAD" if policy == "LOAD_BALANCING" else "LOAD_BALANCING")
    rows = samples[(samples["policy"] == UNSET) | (samples["policy"] == other)]
    rounds = rows.groupby(["cell", "replicate", "round"]).ngroup()
    windows = rows.assign(
        window=range(len(rows)),
        round=rounds,
        timed_by="kernel",
        launches=1,
        usual_us=rows.groupby("cell")["time_us"].transform("mean"),
        weight=1.0,
        held_out=rounds % 4 == 1,
    )
    types = meta.own_tables["windows"]
    return windows[list(types)].astype(types).reset_index(drop=True)


def _run_kind(document: dict[str, Any]) -> str:
    if "program" in document:
        return "watch"
    if "tuning" in document:
        return "tune"
    records = document["kernels"].values()
    return "measure" if any("launches" in r and "target" not in r for r in records) else "sweep"


def _record_kind(record: dict[str, Any]) -> str:
    if "launches" in record:
        return "caller"
    return "source" if "definition" in record else "built-in"
