"""The journal of an unfinished run: a line with the planned cells, then one per measurement.

A search adds notes, the last of which puts its finalists in place of the planned cells.

A line counts once its newline is on disk, so a kill or a full disk can only cost the line that
was being written.
"""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from policybench.errors import UsageError
from policybench.model.axes import LATER_AXES
from policybench.model.measurement import Measurement
from policybench.model.values import plain
from policybench.store.files import damaged

_SYNC_EVERY_S = 1.0  # the system keeps what a killed process wrote; fsync guards against power cuts


@dataclass(frozen=True)
class Entries:
    cells: list[dict[str, Any]]
    measurements: list[Measurement]
    whole_bytes: int = 0
    notes: dict[str, list[Any]] = field(default_factory=dict)
    """The notes of each kind, oldest first."""

    @property
    def planned(self) -> list[dict[str, Any]]:
        return self.notes.get("cells", [self.cells])[-1]

    @property
    def latest(self) -> dict[str, Any]:
        """The last note of each kind, from which a kind of run builds its own tables."""
        return {kind: notes[-1] for kind, notes in self.notes.items()}

    def note(self, notes: Mapping[str, Any]) -> None:
        for kind, content in notes.items():
            self.notes.setdefault(kind, []).append(content)


def read_journal(path: Path, run_id: str) -> Entries:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise damaged(path, f"cannot be read ({error.strerror})") from None
    whole = content[: content.rfind(b"\n") + 1]
    lines = whole.splitlines()
    try:
        header = msgspec.json.decode(lines[0])
        owner = header["id"]
        cells = [_with_later_axes(row) for row in header["cells"]]
    except (IndexError, KeyError, TypeError, ValueError, msgspec.DecodeError):
        raise damaged(path, "is cut short or is not a journal") from None
    if owner != run_id:
        raise damaged(path, "does not belong to this run")
    entries = Entries(cells, [], len(whole))
    for number, line in enumerate(lines[1:], start=2):
        try:
            if "notes" in (entry := msgspec.json.decode(line)):
                entries.note(entry["notes"])
            else:
                entries.measurements.append(msgspec.convert(entry, Measurement))
        except (AttributeError, TypeError, ValueError, msgspec.DecodeError):
            raise UsageError(
                f"{path} is damaged at line {number}. Delete that line, and resume the run."
            ) from None
    return entries


def _with_later_axes(row: dict[str, Any]) -> dict[str, Any]:
    return {**row, **{a.name: a.when_absent for a in LATER_AXES if a.name not in row}}


class Journal:
    """The journal, open for appending. Its user holds the folder's lock."""

    def __init__(self, path: Path, create: bool) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | (os.O_CREAT if create else 0), 0o666)
        self._synced_at = -_SYNC_EVERY_S

    def cut(self, size: int) -> None:
        os.ftruncate(self._fd, size)

    def append(self, entry: object) -> None:
        line = msgspec.json.encode(entry, enc_hook=plain) + b"\n"
        while line:
            line = line[os.write(self._fd, line) :]
        if time.monotonic() - self._synced_at >= _SYNC_EVERY_S:
            os.fsync(self._fd)
            self._synced_at = time.monotonic()

    def close(self) -> None:
        os.close(self._fd)
