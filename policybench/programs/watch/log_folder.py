"""The logs of a watch, which lie in its run's folder until the run has been made from them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from policybench.model.metadata import Git, GpuInfo
from policybench.programs.kinds import Program
from policybench.store import ownership
from policybench.store.files import damaged
from policybench.store.folders import WATCH


class Watch(msgspec.Struct):
    """What the logs do not say themselves."""

    created: str
    program: Program
    method: dict[str, Any]
    gpus: tuple[GpuInfo, ...]
    packages: dict[str, str]
    git: Git | None
    shared_gpus: set[str] = msgspec.field(default_factory=set)
    """The UUIDs of those on which another process was seen."""


class WatchLogs:
    """Whoever changes them holds the lock of the run's folder."""

    def __init__(self, folder: Path) -> None:
        self.run, self._folder = folder.parent, folder

    def of_replicate(self, number: int) -> Path:
        return self._folder / str(number)

    def replicates(self) -> list[Path]:
        found = (path for path in self._folder.glob("*") if path.name.isdecimal())
        return sorted(found, key=lambda path: int(path.name))

    def hold_anything(self) -> bool:
        return any(self._folder.glob("*/*.log"))

    def save(self, watch: Watch) -> None:
        ownership.make_private_folder(self._folder)
        ownership.write_atomically(self._folder / WATCH, msgspec.json.encode(watch))

    def load(self) -> Watch:
        try:
            return msgspec.json.decode((self._folder / WATCH).read_bytes(), type=Watch)
        except msgspec.DecodeError:
            raise damaged(self._folder / WATCH, "is damaged") from None

    def await_reading(self) -> bool:
        return (self._folder / WATCH).exists()

    def mark_as_read(self) -> None:
        """No later command makes a run of them."""
        (self._folder / WATCH).unlink(missing_ok=True)

    def delete(self) -> None:
        self.mark_as_read()
        with suppress(OSError):
            for folder in self.replicates():
                ownership.delete_logs(folder)
            self._folder.rmdir()
