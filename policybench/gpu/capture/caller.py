"""Call a user's function with its work directed to one stream, plainly or under capture."""

import gc
import inspect
import re
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cupy
from cuda.bindings import driver
from cuda.core import Stream

from policybench.gpu.bench import Bench, green_context_of
from policybench.gpu.calls import checked
from policybench.gpu.capture import libraries, nodes
from policybench.gpu.capture.call_log import CallLog, logged_calls
from policybench.gpu.capture.memory import Region
from policybench.gpu.interface import CellFailure
from policybench.workloads.function import Callee
from policybench.workloads.workload import Unlaunchable

WATCH = "Time it where it runs, with: policybench watch -- COMMAND"
_STREAM_ADVICE = (
    "Launch on the current stream of PyTorch or CuPy, or take the stream as the function's one "
    "argument, or pass yours as stream=."
)
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED  # libraries may allocate
_NON_BLOCKING = 1
_INVALIDATED = driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_INVALIDATED
_LIBRARY_FILE = re.compile(r"/(torch|cupy|cuda|triton|policybench/gpu)/|^cu(py|da)")


@dataclass(eq=False)
class Captured:
    """A CUgraph, and all that must live as long as it is used."""

    handle: Any = None
    result: Any = None
    torch_graph: Any = None
    temporaries: list[Region] = field(default_factory=list)
    """What CuPy allocated during the capture."""
    kept: list[Any] = field(default_factory=list)


class Caller:
    def __init__(self, bench: Bench, callee: Callee, sms: int | None) -> None:
        self._bench, self._index = bench, bench.gpu.index
        self._users_stream = callee.stream  # kept alive while its handle is in use
        if sms and (callee.stream is not None or not callable(callee.fn)):
            raise Unlaunchable("a graph or a stream of your own cannot be moved into a partition")
        if sms:
            green = green_context_of(bench.lane(sms).stream)
            handle = int(checked(driver.cuGreenCtxStreamCreate(green, _NON_BLOCKING, 0)))
        elif callee.stream is None:
            with bench.callers_context():
                # A blocking stream, so that work on the default stream fails the capture. It is
                # never destroyed, as PyTorch remembers it for the tensors that were made on it.
                handle = int(checked(driver.cuStreamCreate(0)))
        elif (handle := libraries.stream_handle(callee.stream, self._index)) <= 2:
            raise CellFailure(
                "capture", "the default stream cannot be captured. Leave out stream=."
            )
        self.stream = Stream.from_handle(handle)
        takes_stream = callable(callee.fn) and _takes_stream(callee.fn)
        self._fn = partial(callee.fn, self.stream) if takes_stream else callee.fn

    def call(self) -> Any:
        self._bench.card.sync()
        with self._on_stream():
            result = self._fn()
        self._bench.card.sync()
        return result

    def call_again(self) -> Any:
        """The second call. By now the function has finished compiling and autotuning."""
        with logged_calls() as log:
            result = self.call()
        if log.graphs:
            raise CellFailure(
                "capture",
                'the function launches CUDA graphs of its own, as torch.compile(mode="reduce-'
                'overhead") does, and they cannot be captured again. Pass the graph itself, or '
                f"compile in the default mode. Or: {WATCH}",
            )
        return result

    def capture(self) -> Captured:
        captured = Captured(kept=[self])
        error = None
        libraries.free_cached_memory(self._index)
        self._bench.card.sync()
        with self._on_stream(), _private_cupy_pool(captured), ExitStack() as stack:
            end = self._begin(captured, stack)
            try:
                with logged_calls() as log:
                    captured.result = self._fn()
            except Exception as raised:
                error = raised
            finally:
                status = end()
        if error or status:
            if not status and not _uncaptured_work(captured, log):
                # The function may have kept arrays that the captured work has yet to fill.
                nodes.launch_once(captured.handle, self.stream)
            raise CellFailure("capture", _failure_reason(error, status, log))
        nodes.require_copyable(captured.handle, partial(nodes.launch_once, stream=self.stream))
        _require_complete_capture(captured, log)
        return captured

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        with self._bench.callers_context(), libraries.directed_to(self.stream, self._index):
            yield

    def _begin(self, captured: Captured, stack: ExitStack) -> Callable[[], str]:
        """Begin the capture. Returns a function that ends it and gives any error as text."""
        torch = libraries.started_torch()
        if torch:
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
            # PyTorch then raises before it waits. The wait itself would ruin the capture.
            stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
            torch.cuda.set_sync_debug_mode("error")
            if hasattr(torch.cuda.CUDAGraph, "raw_cuda_graph"):
                # PyTorch's capture handles random numbers, and the memory of autograd's threads.
                captured.torch_graph = torch.cuda.CUDAGraph(keep_graph=True)
                captured.torch_graph.capture_begin(capture_error_mode="relaxed")
                return partial(self._end_in_torch, captured)
            captured.kept.append(torch.cuda.MemPool())  # before PyTorch 2.8
            stack.enter_context(torch.cuda.use_mem_pool(captured.kept[-1], self._index))
        checked(driver.cuStreamBeginCapture(self.stream.handle, _RELAXED))
        return partial(self._end, captured)

    def _end(self, captured: Captured) -> str:
        status, captured.handle = driver.cuStreamEndCapture(self.stream.handle)
        if not status:
            weakref.finalize(captured, driver.cuGraphDestroy, captured.handle).atexit = False
        return status.name if status else ""

    def _end_in_torch(self, captured: Captured) -> str:
        if driver.cuStreamIsCapturing(self.stream.handle)[1] == _INVALIDATED:
            complaint = driver.cuStreamEndCapture(self.stream.handle)[0].name
        else:
            try:
                captured.torch_graph.capture_end()
                captured.handle = driver.CUgraph(captured.torch_graph.raw_cuda_graph())
                return ""
            except RuntimeError as error:
                complaint = _first_line(error)
        # PyTorch's allocator and generator stay in capture mode until a capture ends cleanly.
        checked(driver.cuStreamBeginCapture(self.stream.handle, _RELAXED))
        with suppress(RuntimeError):
            captured.torch_graph.capture_end()
        return complaint


@contextmanager
def _private_cupy_pool(captured: Captured) -> Iterator[None]:
    """A graph goes on using the temporaries that it captured, so they get a pool of their own."""
    captured.kept.append(pool := cupy.cuda.MemoryPool())

    def allocate(size: int) -> Any:
        memory = pool.malloc(size)
        captured.temporaries.append(Region(memory.ptr, size))
        return memory

    with cupy.cuda.using_allocator(allocate), ExitStack() as stack:
        if gc.isenabled():  # collecting an earlier graph or pool now would break the capture
            stack.callback(gc.enable)
            gc.disable()
        yield


def _takes_stream(fn: Callable[..., Any]) -> bool:
    try:
        inspect.signature(fn).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in with no signature
        pass
    return False


_REFUSED = "UNSUPPORTED|INVALIDATED|not permitted|not supported|previous error"


def _failure_reason(error: Exception | None, status: str, log: CallLog) -> str:
    message = f"{type(error).__name__}: {_first_line(error)}" if error else status
    frames = traceback.extract_tb(error.__traceback__) if error else []
    user_frames = [frame for frame in frames if not _LIBRARY_FILE.search(frame.filename)]
    where = f" at {user_frames[-1].filename}:{user_frames[-1].lineno}" if user_frames else ""
    # The error's text is checked first, as a counted wait may have been another thread's.
    if "capturable" in message:
        cause = "its optimizer counts steps on the host. Create it with capturable=True."
    elif log.batched_copies and not log.waits and re.search(_REFUSED, message, re.IGNORECASE):
        cause = (
            f"it makes a batched copy{where}, which this driver cannot capture. "
            f"Copy with cudaMemcpyAsync. {WATCH}"
        )
    elif re.search("UNJOINED", message, re.IGNORECASE):
        cause = "it leaves work on a second stream. Have the first wait for that one at the end."
    elif log.waits or re.search("synchron|D2H|H2D", message, re.IGNORECASE):
        cause = (
            f"it waits for the GPU{where}, as .item(), synchronize() and copies to or from "
            "ordinary host memory do. Move that out of the function."
        )
    elif re.search("CAPTURE_?IMPLICIT|legacy stream", message, re.IGNORECASE):
        cause = f"it uses the default stream{where}. {_STREAM_ADVICE}"
        if any("autograd" in frame.filename for frame in frames):
            cause = (
                f"an earlier forward pass ties the backward pass{where} to the default stream. "
                "Delete that pass's loss and outputs first."
            )
    else:
        cause = f"under capture it fails{where} with {message.rstrip('.')}. {WATCH}"
    return f"the function runs, but cannot be captured: {cause}"


def _uncaptured_work(captured: Captured, log: CallLog) -> int:
    return max(0, log.work - nodes.count_work(captured.handle))


def _require_complete_capture(captured: Captured, log: CallLog) -> None:
    if not nodes.kernels_of(captured.handle):
        reason = f"the function launched no kernel on the captured stream. {_STREAM_ADVICE}"
        raise CellFailure("capture", reason)
    missed = _uncaptured_work(captured, log)
    if missed:
        raise CellFailure(
            "capture",
            f"{missed} of the function's {log.work} launches and copies went to a stream that is "
            f"not being captured. {_STREAM_ADVICE}",
        )


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
