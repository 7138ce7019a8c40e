"""Write a run as it is measured."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

import pandas as pd

from policybench.model.cells import Cell
from policybench.model.launches import Launch
from policybench.model.measurement import Measurement
from policybench.model.metadata import Metadata, Resumption
from policybench.model.policies import Topology
from policybench.store import files, ownership
from policybench.store.folders import DIAGNOSTICS, JOURNAL, META
from policybench.store.journal import Entries, Journal, read_journal
from policybench.store.tables import Tables, build_tables


class RunWriter:
    """The one writer of a run folder, which its caller has claimed or locked."""

    def __init__(self, folder: Path, meta: Metadata, journal: Journal, entries: Entries):
        self.folder, self.meta = folder, meta
        self.first_planned = entries.cells
        self.measurements = entries.measurements
        self.notes, self.is_discarded = entries.notes, False
        self._journal, self._entries = journal, entries
        self._opened_at = time.monotonic()

    @classmethod
    def create(cls, folder: Path, meta: Metadata, cells: Sequence[Cell]) -> Self:
        planned = [cell.row() for cell in cells]
        folder.mkdir(parents=True, exist_ok=True)
        journal = Journal(folder / JOURNAL, create=True)
        with ExitStack() as on_error:
            on_error.callback(journal.close)
            journal.cut(0)
            journal.append({"id": meta.id, "cells": planned})
            files.write_meta(folder, meta)
            on_error.pop_all()
        return cls(folder, meta, journal, Entries(planned, []))

    @classmethod
    def reopen(cls, folder: Path, resumed_with: Resumption) -> Self:
        """Continue an unfinished run. `resumed_with` is added to its record."""
        journal = Journal(folder / JOURNAL, create=False)
        with ExitStack() as on_error:
            on_error.callback(journal.close)
            meta = files.read_meta(folder)
            entries = read_journal(folder / JOURNAL, meta.id)
            journal.cut(entries.whole_bytes)
            meta = meta.updated(resumed=(*meta.resumed, resumed_with))
            files.write_meta(folder, meta)
            on_error.pop_all()
        return cls(folder, meta, journal, entries)

    def append(self, measurement: Measurement) -> None:
        if measurement.diagnosis:
            self._save_diagnosis(measurement)
        self._journal.append(measurement)
        self.measurements.append(measurement)

    def note(self, **notes: Any) -> None:
        """Store the notes, either all or none. A note called `cells` replaces the planned cells."""
        self._journal.append({"notes": notes})
        self._entries.note(notes)

    def note_launches(self, launches: Mapping[str, tuple[Launch, ...]]) -> None:
        kernels = {n: record.with_launches(launches[n]) for n, record in self.meta.kernels.items()}
        self.update(kernels=kernels)

    def update(self, **fields: Any) -> None:
        self.meta = self.meta.updated(**fields)
        files.write_meta(self.folder, self.meta)

    def discard(self) -> None:
        """Delete a run that holds no measurement, and never will."""
        self.is_discarded = True
        for name in (META, JOURNAL):
            (self.folder / name).unlink()

    def note_topology(self, topology: Topology) -> None:
        if self.meta.most_blocks_per_sm is None:
            self.meta = self.meta.with_topology(topology)
            files.write_meta(self.folder, self.meta)

    def tables(self) -> Tables:
        entries = self._entries
        return build_tables(self.meta, entries.planned, self.measurements, entries.latest)

    def finish(self, tables: Mapping[str, pd.DataFrame]) -> None:
        """Store the tables in place of the journal, which stays until they are all safely there."""
        write = partial(files.write_table, self.folder, run_id=self.meta.id)
        with ThreadPoolExecutor() as pool:
            checksums = dict(zip(tables, pool.map(write, tables, tables.values()), strict=True))
        elapsed_s = round(time.monotonic() - self._opened_at, 1)
        meta = self.meta.updated(complete=True, measuring_s=elapsed_s, checksums=checksums)
        files.write_meta(self.folder, meta)
        (self.folder / JOURNAL).unlink()
        ownership.delete_partial_files(self.folder)

    def close(self) -> None:
        self._journal.close()

    def _save_diagnosis(self, failure: Measurement) -> None:
        about = {
            **self._entries.planned[failure.cell],
            "replicate": failure.replicate,
            "cause": failure.cause,
            "reason": failure.reason,
        }
        text = "".join(f"{key}: {value}\n" for key, value in about.items())
        path = self.folder / DIAGNOSTICS / f"cell-{failure.cell}.txt"
        ownership.write_unless_taken(path, f"{text}\n{failure.diagnosis}".encode(errors="replace"))
