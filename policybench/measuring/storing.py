"""Turn measurements into a finished run."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from policybench.analysis.results import Results, results_of
from policybench.model.cells import Cell
from policybench.model.measurement import Measurement
from policybench.model.metadata import Metadata
from policybench.store.folders import writing_to
from policybench.store.reader import read_run
from policybench.store.tables import build_tables
from policybench.store.writer import RunWriter


def finish(writer: RunWriter) -> None:
    results = results_of(writer.folder, writer.meta, writer.tables())
    tables = {**results.tables.by_name(), "means": results.means}
    names = *writer.meta.common_tables, *writer.meta.own_tables
    writer.finish({name: tables[name] for name in names})


def finished_run(
    folder: Path | None,
    meta: Metadata,
    cells: Sequence[Cell],
    measurements: Sequence[Measurement],
    **own_tables: Any,
) -> Results:
    """For a run that was measured all at once. With no folder it stays in memory."""
    if folder is None:
        tables = build_tables(meta, [cell.row() for cell in cells], measurements, own_tables)
        return results_of(None, meta.updated(complete=True), tables)
    with writing_to(folder), closing(RunWriter.create(folder, meta, cells)) as writer:
        for measurement in measurements:
            writer.append(measurement)
        writer.note(**own_tables)
        finish(writer)
    return results_of(folder, *read_run(folder))
