"""Build the native library from its source, on first use."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from policybench.cache_folder import cache_folder
from policybench.errors import NoGpuError

NAME = "libpolicybench.so"
SOURCE = Path(__file__).parent.with_name("native")
FLAGS = ("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-Bsymbolic")
# By their files' names, as an older glibc needs them and a newer one would leave them out.
LIBRARIES = ("-Wl,--no-as-needed", "-l:libdl.so.2", "-l:libpthread.so.0")


def compiler() -> list[str]:
    if sys.platform != "linux":
        raise NoGpuError("watch and apply need Linux.")
    for command in (
        *filter(None, [shlex.split(os.environ.get("CC", ""))]),
        ["cc"],
        ["gcc"],
        ["clang"],
    ):
        if shutil.which(command[0]):
            return command
    raise NoGpuError(
        "watch and apply build a small library, and found no C compiler. "
        "Run: apt install gcc (or dnf install gcc), or name one in CC."
    )


def build(path: Path, *flags: str) -> Path:
    command = [*compiler(), *FLAGS, *flags, *map(str, sorted(SOURCE.glob("*.c"))), *LIBRARIES]
    done = subprocess.run([*command, "-o", path], capture_output=True, text=True, check=False)
    if done.returncode:
        complaint = "\n".join(done.stderr.strip().splitlines()[:6])
        raise NoGpuError(
            f"{command[0]} cannot build policybench's library:\n{complaint}\n"
            "It needs the C library's headers (apt install libc6-dev), or another compiler in CC."
        )
    return path


def can_be_preloaded(path: Path) -> bool:
    return not set(str(path)) & set(" :\t\n")  # LD_PRELOAD has no way to quote


def _can_hold_library(folder: Path) -> bool:
    there = next(each for each in (folder, *folder.parents) if os.path.exists(each))  # noqa: PTH110
    return can_be_preloaded(folder) and not os.statvfs(there).f_flag & os.ST_NOEXEC


def library(scratch: Path) -> Path:
    """One that a program can preload."""
    path = cached_library(scratch)
    if not _can_hold_library(path.parent):
        raise NoGpuError(
            f"A library cannot be preloaded from the cache, nor from {scratch.parent}: its path "
            "must have no space or colon, and its disk must not be mounted noexec. "
            "Set POLICYBENCH_CACHE to such a folder."
        )
    return path


def cached_library(scratch: Path) -> Path:
    """From the cache, or else built in `scratch`. Its folder is named for its content."""
    sources = b"".join(path.read_bytes() for path in sorted(SOURCE.glob("*.[ch]")))
    host = repr((FLAGS, LIBRARIES, platform.machine(), platform.libc_ver())).encode()
    cache = cache_folder()
    if cache is None or not _can_hold_library(cache.absolute()):
        return build(scratch / NAME)
    builds = f"native/{_digest(sources + host)}"
    with suppress(OSError):
        for path in (cache.absolute() / builds).glob(f"*/{NAME}"):
            if path.parent.name == _digest(path.read_bytes()):
                return path
    return copy_to_cache(build(scratch / NAME), builds)


def copy_to_cache(path: Path, shelf: str) -> Path:
    """A copy in the cache, in a folder named for its content. Failing that, the file itself."""
    cache = cache_folder()
    if cache:
        with suppress(OSError):
            copy = cache.absolute() / shelf / _digest(path.read_bytes()) / path.name
            copy.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=copy.parent) as folder:  # others may be reading it
                return Path(shutil.copy(path, Path(folder, "partial"))).replace(copy)
    return path


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
