"""We replace or delete only what we made. This module alone decides what that is."""

import hashlib
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from policybench.cache_folder import OWNER_ONLY
from policybench.errors import UsageError
from policybench.store.folders import JOURNAL, META, RESULTS, writing_to

LOCK, MANIFEST = ".policybench-lock", ".policybench-files"
SUBFOLDER = "policybench-run"
"""Where a run goes if the user's program has taken one of its files' names."""
_PARTIAL, _STAGING = ".policybench-partial", ".policybench-staging-"
_SIGNATURES = (b'<meta name="generator" content="policybench">', b"Software\0policybench")
_LOG_FILE = re.compile(r"\d{20}-\d+\.[\w.-]+|whole|loaded|dlsym|taken-over|failed-\d+")


class Busy(UsageError):
    """Another process has claimed the folder."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system lifts the lock if this process is killed."""
    lock = FileLock(folder / LOCK, timeout=0, thread_local=False)
    try:
        with writing_to(folder):
            lock.acquire()
    except UsageError as error:
        if isinstance(error.__context__, Timeout):
            raise Busy(
                f"Another policybench is writing to {folder}. Wait for it, or choose another --out."
            ) from None
        raise
    try:
        yield
    finally:
        with suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()


@contextmanager
def claimed(out: Path | None, label: str) -> Iterator[Path]:
    """An empty folder that is this command's until it ends: `out`, or a new one under results/.

    If this made the folder and it stays empty, it is removed again.
    """
    with writing_to(out or RESULTS):
        is_new = not (out and out.exists())
        folder = out or _new_folder(label)
        if not (folder / LOCK).exists():  # so that a refused folder is not written to
            _require_vacant(folder)
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with locked(folder):
            _require_vacant(folder)
            yield folder
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _new_folder(label: str) -> Path:
    RESULTS.mkdir(exist_ok=True)
    return _new_subfolder(RESULTS, f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{label}")


def _new_subfolder(parent: Path, stem: str) -> Path:
    """It is ours alone, even if other processes ask for that name at the same moment."""
    folder = parent / stem
    attempts = itertools.count(2)
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = parent / f"{stem}-{next(attempts)}"


def _require_vacant(folder: Path) -> None:
    if (folder / META).exists():
        raise UsageError(
            f"{folder} already holds a run. Choose another --out, or continue it with --resume."
        )
    if folder.exists() and not (folder.is_dir() and all(map(_is_leftover, folder.iterdir()))):
        raise UsageError(f"{folder} is not an empty folder. Choose another --out.")


def _is_leftover(path: Path) -> bool:
    """Of a run that was killed before it began."""
    if path.name == JOURNAL and path.is_file():
        content = path.read_bytes()
        is_header = re.match(rb'\{"id":"[0-9a-f]{32}","cells":|\Z', content)
        return bool(is_header) and content.count(b"\n") <= 1
    return path.name == LOCK or path.name.endswith(_PARTIAL)


def write_atomically(path: Path, content: bytes) -> None:
    """For a path that is ours, or that the user named. A crash leaves it old or new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}{_PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def delete_partial_files(folder: Path) -> None:
    for path in folder.glob(f"*{_PARTIAL}"):
        path.unlink()


def write_run_file(path: Path, content: bytes, run_id: str) -> None:
    """For a file that holds its run's id, and so shows whose it is."""
    if os.path.lexists(path) and not (path.is_file() and run_id.encode() in path.read_bytes()):
        raise _not_ours(path, "Move it, and resume the run")
    write_atomically(path, content)


def write_unless_taken(path: Path, content: bytes) -> None:
    """For a file that can be made again from a run. A person may have edited the one there."""
    if not os.path.lexists(path):
        write_atomically(path, content)


def require_own_picture(path: Path) -> None:
    """For a report or a plot whose name the user did not choose."""
    if os.path.lexists(path):
        content = path.read_bytes() if path.is_file() else b""
        if not any(signature in content for signature in _SIGNATURES):
            raise _not_ours(path, "Move it, or choose another place")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A folder in which to make a run, as the user's code may have written to `folder`."""
    for abandoned in folder.glob(f"{_STAGING}*"):  # the caller holds the lock
        shutil.rmtree(abandoned, ignore_errors=True)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder)
    with scratch as name:
        yield Path(name)


def move_into_place(staged: Path) -> Path:
    """Move what is staged into its claimed folder, or else a new one inside it. Returns which."""
    folder = staged.parent
    entries = sorted(staged.iterdir(), key=lambda path: path.name == META)  # which makes it a run
    with writing_to(folder):
        if any(os.path.lexists(folder / name) for name in (META, *(e.name for e in entries))):
            folder = _new_subfolder(folder, SUBFOLDER)
        for entry in entries:
            entry.rename(folder / entry.name)
    return folder


def make_private_folder(folder: Path) -> None:
    """For what holds a program's data."""
    folder.mkdir(OWNER_ONLY, exist_ok=True)


def delete_logs(folder: Path) -> None:
    """Those of one run of a program."""
    for path in folder.iterdir():
        if _LOG_FILE.fullmatch(path.name):
            path.unlink()
    with suppress(OSError):
        folder.rmdir()


def write_export(folder: Path, files: Mapping[str, bytes], adopted: frozenset[str]) -> None:
    """Write the files in place of an earlier export's, or else nothing.

    A manifest says what that export wrote. The `adopted` names are known to be ours without it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        earlier = _read_manifest(folder)
        digests = {name: _digest(content) for name, content in files.items()}
        subfolders = {Path(name).parent for name in files} - {Path()}
        inside = (path for each in subfolders for path in (folder / each).glob("*"))
        names = {*files, *(path.relative_to(folder).as_posix() for path in inside)}
        present = sorted(name for name in names if os.path.lexists(folder / name))
        for name in (name for name in present if name not in adopted):
            path = folder / name
            digest = _digest(path.read_bytes()) if path.is_file() else ""
            if digest not in (*earlier.get(name, ()), digests.get(name)):
                raise _not_ours(path, "Move it, or export to another folder")

        # With both digests, so that an export that is cut short can be repeated.
        both = {name: [*earlier.get(name, ()), digests.get(name)] for name in names}
        write_atomically(folder / MANIFEST, json.dumps(both).encode())
        for name in (name for name in present if name not in files):
            (folder / name).unlink()
        for name, content in files.items():
            write_atomically(folder / name, content)  # a running program may have it loaded
        manifest = {name: [digest] for name, digest in digests.items()}
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=2).encode())


def _read_manifest(folder: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads((folder / MANIFEST).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _not_ours(path: Path, fix: str) -> UsageError:
    return UsageError(f"{path} is in the way, and policybench did not write it as it is. {fix}.")
