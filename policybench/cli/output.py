"""A stdout that survives a closed pipe, so that the exit status still gives the result."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from policybench.errors import UsageError


class _BrokenPipeSafeFile(io.FileIO):
    has_failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.has_failed else super().write(data)
        except OSError as error:
            self.has_failed = True
            if isinstance(error, BrokenPipeError):  # the reader closed the pipe, as `head` does
                return len(data)
            raise UsageError(f"Cannot write the output: {error.strerror}.") from None


@contextmanager
def forgiving_stdout() -> Iterator[None]:
    """Replace stdout with one that ignores a closed pipe, and escapes text it cannot encode."""
    original = sys.__stdout__
    if original is None or sys.stdout is not original:
        yield
        return
    raw = io.BufferedWriter(_BrokenPipeSafeFile(original.fileno(), "w", closefd=False))
    ours = io.TextIOWrapper(raw, original.encoding, "backslashreplace", line_buffering=True)
    sys.stdout = ours
    try:
        yield
    finally:
        sys.stdout = original
        ours.flush()
