"""Write a run's files so that a crash cannot damage them, and check them as they are read."""

import hashlib
import json
import pkgutil
from pathlib import Path

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from policybench.errors import UsageError
from policybench.model.kinds import KINDS
from policybench.model.metadata import FORMAT, FORMAT_VERSION, Metadata
from policybench.store import migration
from policybench.store.folders import META
from policybench.store.ownership import write_run_file

_OWNER = b"policybench"


def damaged(path: Path, what: str) -> UsageError:
    return UsageError(f"{path} {what}. Restore it from a copy, or measure again.")


def write_meta(folder: Path, meta: Metadata) -> None:
    document = meta.updated(format_version=FORMAT_VERSION).as_dict()
    write_run_file(folder / META, (json.dumps(document, indent=2) + "\n").encode(), meta.id)


def read_meta(folder: Path) -> Metadata:
    path = folder / META
    try:
        meta = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give a run's folder.") from None
    except (ValueError, RecursionError):
        raise damaged(path, "is cut short or is not JSON") from None
    if not isinstance(meta, dict) or meta.get("format") != FORMAT:
        raise UsageError(f"{path} was not written by policybench. Give a run's folder.")
    version = meta.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade policybench."
        )
    try:
        meta = migration.upgraded_document(meta)
        typed = msgspec.convert(meta, pkgutil.resolve_name(KINDS[meta["kind"]]))
        _ = typed.method
    except (msgspec.ValidationError, AttributeError, KeyError, TypeError) as error:
        raise damaged(path, f"is not valid: {error}") from None
    return typed


def write_table(folder: Path, name: str, frame: pd.DataFrame, run_id: str) -> str:
    """Write a table as Parquet, and return the file's checksum."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    stamped = table.replace_schema_metadata({**table.schema.metadata, _OWNER: _stamp(name, run_id)})
    pq.write_table(stamped, sink := pa.BufferOutputStream(), compression="zstd")
    content = sink.getvalue().to_pybytes()
    write_run_file(folder / f"{name}.parquet", content, run_id)
    return hashlib.sha256(content).hexdigest()


def read_table(folder: Path, name: str, meta: Metadata) -> pa.Table:
    path = folder / f"{name}.parquet"
    if not path.is_file():
        raise damaged(path, "is missing")
    try:
        content = path.read_bytes()
        with pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True) as file:
            table = file.read()
            is_intact = migration.is_intact(meta, name, content, file)
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException):
        raise damaged(path, "is cut short, damaged or not Parquet") from None
    if (table.schema.metadata or {}).get(_OWNER) != _stamp(name, meta.id):
        raise damaged(path, "does not belong to this run")
    if not is_intact:
        raise damaged(path, "has changed since it was stored")
    return table


def _stamp(name: str, run_id: str) -> bytes:
    return f"{run_id}/{name}".encode()
