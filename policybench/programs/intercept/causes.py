"""Why a program's logs are missing or incomplete, from what its log folder shows."""

import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_WHOLE, _TAKEN_OVER = "whole", "taken-over"
_SETTING = b"POLICYBENCH_LOG="


def prepare(folder: Path) -> Path:
    """A folder for logs. If a write to it fails, the library renames the file that is put there."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _WHOLE).touch()
    return folder.absolute()


def note_taking_over() -> None:
    """For a policybench command around this one, whose library the program will not get."""
    outer = os.environ.get("POLICYBENCH_LOG")
    if outer:
        with suppress(OSError):
            Path(outer, _TAKEN_OVER).touch()


def failed_write(folder: Path) -> str:
    for mark in folder.glob("failed-[0-9]*"):
        cause = os.strerror(int(mark.name.partition("-")[2]))
        return f"The program could not write policybench's logs in {folder} ({cause}). Mend that."
    return ""


def still_running(folder: Path) -> str:
    """Such as a daemon that the command has left behind."""
    process = _writer_of(folder)
    if not process:
        return ""
    return (
        f"Process {process} went on in the background after the command had ended. "
        "Have the program stay in the foreground."
    )


def is_written_to(folders: Sequence[Path]) -> bool:
    return any(map(_writer_of, folders))


def _writer_of(folder: Path) -> str:
    """The id of a live process that has begun a log there, or that may yet do so."""
    logged = {path.stem.rpartition("-")[2] for path in folder.glob("*.log")}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it may be another user's, or have just ended
            variables = (process / "environ").read_bytes().split(b"\0")
            named = (each.partition(b"=")[2] for each in variables if each.startswith(_SETTING))
            if any(path and folder.samefile(os.fsdecode(path)) for path in named):
                return process.name
            # A program that sets its title writes over its environment.
            may_be_hidden = process.name in logged and _SETTING not in b"".join(variables)
            if may_be_hidden and b"libpolicybench.so" in (process / "maps").read_bytes():
                return process.name
    return ""


def why_no_log(folder: Path, command: Sequence[str]) -> str:
    """For a program in which the library never saw CUDA start."""
    cause = failed_write(folder)
    if cause:
        return cause
    if (folder / _TAKEN_OVER).exists():
        return "Another policybench command inside it took its place. Run one at a time."
    if _changes_user(command[0]):
        return f"{command[0]} is setuid or setgid, and so ignores LD_PRELOAD. Run it without that."
    if not (folder / "loaded").is_symlink():
        return f"{command[0]} did not load policybench's library. Is it linked statically?"
    if (folder / "dlsym").is_symlink():
        return (
            f"{(folder / 'dlsym').readlink()} wraps dlsym too, which can hide the driver's calls. "
            "Take it out of LD_PRELOAD."
        )
    return "It never started CUDA, or did so where LD_PRELOAD does not reach, as in a container."


def _changes_user(program: str) -> bool:
    path = shutil.which(program)
    return bool(path and Path(path).stat().st_mode & (stat.S_ISUID | stat.S_ISGID))
