"""Ctrl-C and SIGTERM unwind a command, which stops its workers and prints the way to resume."""

import os
import signal
import time
import traceback
from threading import Timer
from types import FrameType

_RETRY_S, _PATIENCE_S = 0.02, 5.0


def unwind_on_signals() -> None:
    """A signal waits for an import to end, as one may drop the exception or raise another."""
    first_s: float | None = None

    def unwind(number: int, frame: FrameType | None) -> None:
        nonlocal first_s
        first_s = first_s or time.monotonic()
        if not _is_importing(frame) or time.monotonic() > first_s + _PATIENCE_S:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
        again = Timer(_RETRY_S, os.kill, (os.getpid(), number))
        again.daemon = True
        again.start()

    signal.signal(signal.SIGTERM, unwind)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as in a background job
        signal.signal(signal.SIGINT, unwind)


def _is_importing(frame: FrameType | None) -> bool:
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
    return "<frozen importlib._bootstrap>" in files
