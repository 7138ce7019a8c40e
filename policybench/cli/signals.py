"""Ctrl-C and SIGTERM unwind a command, which stops its workers and prints the way to resume."""

import os
import signal
import sys
import time
import traceback
from contextlib import suppress
from threading import Timer
from types import FrameType
from typing import NoReturn

_RETRY_S, _MAX_DELAY_S = 0.02, 5.0


def unwind_on_signals() -> None:
    """Raise an exception on SIGINT and SIGTERM, but not in the middle of an import.

    An import may swallow the exception, or raise another in its place.
    """
    first_signal_s: float | None = None

    def unwind(number: int, frame: FrameType | None) -> None:
        nonlocal first_signal_s
        first_signal_s = first_signal_s or time.monotonic()
        if not _is_importing(frame) or time.monotonic() > first_signal_s + _MAX_DELAY_S:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
        retry = Timer(_RETRY_S, os.kill, (os.getpid(), number))
        retry.daemon = True
        retry.start()

    signal.signal(signal.SIGTERM, unwind)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as in a background job
        signal.signal(signal.SIGINT, unwind)


def _is_importing(frame: FrameType | None) -> bool:
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
    return "<frozen importlib._bootstrap>" in files


def end_as(status: int, number: int) -> NoReturn:
    """End as the user's program did. A shell stops its script only if the signal itself ends us."""
    if number:
        import resource

        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the program's
        with suppress(OSError):  # as for SIGKILL
            signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    sys.exit(status)
