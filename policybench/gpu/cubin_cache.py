"""Compiled kernels on disk. A cache that is off, damaged or read-only only costs time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from cuda.core.utils import FileStreamProgramCache

from policybench.gpu.interface import Binary

_MAX_BYTES = 256 * 2**20
_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    chosen = os.environ.get("POLICYBENCH_CACHE")
    if chosen:
        return None if chosen.lower() == "off" else Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "policybench"


def get(key: bytes) -> Binary | None:
    entry = None
    if path := folder():
        with suppress(OSError), FileStreamProgramCache(path) as cache:
            entry = cache.get(key)
    # The driver may crash on a damaged cubin rather than refuse it.
    if not entry or entry[:_DIGEST_BYTES] != _digest(key, entry[_DIGEST_BYTES:]):
        return None
    symbol, _, cubin = entry[_DIGEST_BYTES:].partition(b"\0")
    return Binary(cubin, symbol.decode())


def put(key: bytes, binary: Binary) -> None:
    body = binary.symbol.encode() + b"\0" + binary.cubin
    if path := folder():
        with suppress(OSError), FileStreamProgramCache(path, max_size_bytes=_MAX_BYTES) as cache:
            cache[key] = _digest(key, body) + body


def _digest(key: bytes, body: bytes) -> bytes:
    return hashlib.sha256(key + body).digest()
