"""The logs of a watch, which lie in its run's folder until the run has been made from them."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from policybench.model.kinds import Program
from policybench.model.metadata import Git, GpuInfo
from policybench.store.files import damaged, write_atomically
from policybench.store.folders import LOGS, WATCH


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
    def __init__(self, run: Path) -> None:
        self.run, self._folder = run, run / LOGS

    def of_replicate(self, number: int) -> Path:
        return self._folder / str(number)

    def replicates(self) -> list[Path]:
        found = (path for path in self._folder.iterdir() if path.name.isdecimal())
        return sorted(found, key=lambda path: int(path.name))

    def hold_anything(self) -> bool:
        return any(self._folder.glob("*/*.log"))

    def save(self, watch: Watch) -> None:
        write_atomically(self._folder / WATCH, msgspec.json.encode(watch))

    def load(self) -> Watch:
        try:
            return msgspec.json.decode((self._folder / WATCH).read_bytes(), type=Watch)
        except msgspec.DecodeError:
            raise damaged(self._folder / WATCH, "is damaged") from None

    def remove(self) -> None:
        (self._folder / WATCH).unlink(missing_ok=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Gives False if another process has them: their `watch`, or one that is making the run."""
        self._folder.mkdir(exist_ok=True)
        with (self._folder / "lock").open("w") as file:
            is_ours = True
            with suppress(OSError):  # some network file systems have no locks
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    is_ours = False
            yield is_ours
