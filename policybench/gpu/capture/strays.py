"""Count the GPU work that a function issues, on any stream, with CUPTI.

Work on a non-blocking stream that is not being captured simply runs, and the driver says nothing.
Only a count shows that the graph lacks it.
"""

import ctypes
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cuda import pathfinder

_WORK = re.compile(rb"cu(Launch(Cooperative)?Kernel|GraphLaunch|Memcpy|Memset)")
_DRIVER_API, _ON_ENTRY = 1, 0
log = logging.getLogger("policybench")


class _Call(ctypes.Structure):
    """The start of CUpti_CallbackData."""

    _fields_ = (("site", ctypes.c_int), ("function", ctypes.c_char_p))


_Callback = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.POINTER(_Call)
)


@contextmanager
def work_issued() -> Iterator[list[bytes]]:
    """Yields a list that gets the name of each driver call that launches, copies or fills."""
    calls: list[bytes] = []

    def note(user_data: Any, domain: int, identifier: int, call: Any) -> None:
        if call.contents.site == _ON_ENTRY and _WORK.match(call.contents.function):
            calls.append(call.contents.function)

    callback, subscriber, cupti = _Callback(note), ctypes.c_void_p(), _cupti()
    if cupti is None or cupti.cuptiSubscribe(ctypes.byref(subscriber), callback, None):
        log.warning(
            "CUPTI is missing or a profiler has it, so work on other streams would go unseen. "
            "Name the function's outputs, so that an incomplete graph fails its check."
        )
        yield calls
        return
    try:
        cupti.cuptiEnableDomain(1, subscriber, _DRIVER_API)
        yield calls
    finally:
        cupti.cuptiUnsubscribe(subscriber)


def _cupti() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)
    except (OSError, RuntimeError, ValueError):
        return None
