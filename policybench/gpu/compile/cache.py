"""Builds on disk. A cache that is off, damaged or read-only only costs time.

An entry lists every header that the compiler read, and is served only while all are unchanged.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from cuda.core.utils import FileStreamProgramCache

from policybench.cache_folder import cache_folder
from policybench.gpu.compile import probes
from policybench.gpu.compile.build import Build, Capability, options
from policybench.workloads.cuda_source import Source

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_MAX_BYTES = 256 * 2**20
_DIGEST_BYTES = hashlib.sha256().digest_size
_HAS_INCLUDE = re.compile(rb'__has_include\s*\(\s*["<]([^">\n]+)')


def key_of(source: Source, capability: Capability, compiler: list[str]) -> bytes:
    parts = (source, source.sha256(), options(source), probes.code(source), capability, compiler)
    # NVRTC looks for what a flag names from the working directory.
    place = Path.cwd() if source.flags else None
    by_environment = source.files_named_in(" ".join(os.environ.get(n, "") for n in FLAG_VARIABLES))
    named = [(path, digest_of(path)) for path in by_environment]
    return hashlib.sha256(repr((parts, place, named)).encode()).digest()


def digest_of(path: Path) -> str | None:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return None


def get(key: bytes) -> Build | None:
    entry = None
    path = cache_folder()
    if path:
        with suppress(OSError), FileStreamProgramCache(path) as cache:
            entry = cache.get(key)
    # The driver may crash on a damaged cubin rather than refuse it.
    if not entry or entry[:_DIGEST_BYTES] != _checksum(key, entry[_DIGEST_BYTES:]):
        return None
    header, _, cubin = entry[_DIGEST_BYTES:].partition(b"\0")
    symbol, compiler, warnings, files, ptx = json.loads(header)
    if any(digest_of(Path(name)) != digest for name, digest in files.items()):
        return None
    read = tuple(Path(name) for name in files if files[name])
    return Build(cubin, symbol, compiler, warnings, read, ptx)


def put(key: bytes, build: Build, source: Source, began_ns: int) -> None:
    """Store a build, unless a file may have been edited while the compiler ran."""
    if build.read is None or not (path := cache_folder()):
        return
    with suppress(OSError):
        files: dict[str, str | None] = {str(each): digest_of(each) for each in build.read}
        edited = (*build.read, *([source.path] if source.code is None else []))
        if any(each.stat().st_mtime_ns > began_ns for each in edited):
            return
        files |= {
            str(each): None for each in _possible_headers(source, build.read) if not each.is_file()
        }
        header = json.dumps([build.symbol, build.compiler, build.warnings, files, build.ptx])
        body = header.encode() + b"\0" + build.cubin
        with FileStreamProgramCache(path, max_size_bytes=_MAX_BYTES) as cache:
            cache[key] = _checksum(key, body) + body


def own_headers(source: Source, read: tuple[Path, ...]) -> list[Path]:
    """The user's headers, without those of a toolkit that pip installed beside the source."""
    inside = (path for path in read if any(map(path.is_relative_to, source.search_dirs)))
    return [path for path in inside if "/site-packages/nvidia/" not in str(path)]


def _possible_headers(source: Source, read: tuple[Path, ...]) -> set[Path]:
    """Paths where a new file would change the build, by hiding a header or by __has_include."""
    user_headers = own_headers(source, read)
    names = {
        p.relative_to(d) for p in user_headers for d in source.search_dirs if p.is_relative_to(d)
    }
    for text in (source.text().encode(), *map(Path.read_bytes, user_headers)):
        names.update(Path(os.fsdecode(name)) for name in _HAS_INCLUDE.findall(text))
    flagged = {path for path in source.paths_in_flags() if path.is_dir()}
    names |= {path.relative_to(d) for path in read for d in flagged if path.is_relative_to(d)}
    folders = {*source.search_dirs, *flagged, *(path.parent for path in user_headers)}
    return {each / name for each in folders for name in names}


def _checksum(key: bytes, body: bytes) -> bytes:
    return hashlib.sha256(key + body).digest()
