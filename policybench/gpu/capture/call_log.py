"""Count a function's calls to the driver, on any stream and thread, with CUPTI.

Work on a non-blocking stream that is not being captured simply runs, and the driver says nothing.
Only a count shows that the graph lacks it.
"""

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from policybench.gpu.environment import require_cupti
from policybench.gpu.interface import IS_PROFILING, CellFailure

_WORK = re.compile(rb"cu(Launch(Cooperative)?Kernel|GraphLaunch|Memcpy|Memset)")
_BATCH = re.compile(rb"cuMemcpy(3D)?Batch")
_WAIT = re.compile(rb"cu(Ctx|Stream|Event)(Synchronize|Query)")
_DRIVER_API, _ON_ENTRY = 1, 0


@dataclass
class CallLog:
    work: int = 0
    """The number of launches, copies and memsets."""
    graphs: int = 0
    waits: int = 0
    batched_copies: int = 0


class _Call(ctypes.Structure):
    """The start of CUpti_CallbackData."""

    _fields_ = (("site", ctypes.c_int), ("function", ctypes.c_char_p))


_Callback = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.POINTER(_Call)
)


@contextmanager
def logged_calls() -> Iterator[CallLog]:
    calls = CallLog()

    def on_call(user_data: Any, domain: int, identifier: int, call: Any) -> None:
        if call.contents.site == _ON_ENTRY:
            name = call.contents.function
            calls.work += bool(_WORK.match(name))
            calls.graphs += name.startswith(b"cuGraphLaunch")
            calls.batched_copies += bool(_BATCH.match(name))
            calls.waits += bool(_WAIT.match(name))

    callback = _Callback(on_call)
    subscriber = ctypes.c_void_p()
    cupti = ctypes.CDLL(str(require_cupti()))
    error = cupti.cuptiSubscribe(ctypes.byref(subscriber), callback, None)
    if error and IS_PROFILING.get():  # the profiler has it, and nothing is timed
        yield calls
        return
    if error:
        raise CellFailure(
            "capture",
            f"CUPTI is taken (error {error}), so a graph that lacks some of the function's work "
            "could not be told from a whole one. Measure in a process that has started no "
            "profiler, or pass a graph.",
        )
    try:
        cupti.cuptiEnableDomain(1, subscriber, _DRIVER_API)
        yield calls
    finally:
        cupti.cuptiUnsubscribe(subscriber)
