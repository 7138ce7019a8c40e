"""`policybench.watch`. The program starts before pandas is imported."""

import importlib
import logging
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from policybench.errors import PolicybenchError, UsageError
from policybench.gpu.environment import require_driver
from policybench.measuring import provenance, request
from policybench.model import values
from policybench.model.presets import CAPTURE_LIMIT_MB, CAPTURED_SHAPES, THRESHOLD
from policybench.model.spec import parse_seed
from policybench.programs.intercept import causes
from policybench.programs.intercept.library import library
from policybench.programs.intercept.program import (
    Ending,
    as_text,
    parse_command,
    preloading,
    program_name,
    run_program,
)
from policybench.programs.kinds import Program
from policybench.programs.watch.log_folder import Watch, WatchLogs
from policybench.programs.watch.other_processes import monitor_other_processes
from policybench.store.folders import LOGS, slug, writing_to
from policybench.store.ownership import claimed
from policybench.workers.process import cores

if TYPE_CHECKING:
    from policybench.api.run import Run
log = logging.getLogger("policybench")
_SPARE_CORES = 4  # with fewer, importing beside the program could disturb it


def watch(
    command: str | Sequence[str | PathLike[str]],
    *,
    replicates: int = 1,
    skip: float = 0,
    duration: float | None = None,
    kernel: str | Sequence[str] | None = None,
    threshold: float = THRESHOLD,
    seed: int | None = None,
    independent_blocks: bool = False,
    capture: str | None = None,
    capture_shapes: int = CAPTURED_SHAPES,
    capture_limit: float = CAPTURE_LIMIT_MB,
    out: str | PathLike[str] | None = None,
) -> "Run":
    """Run a program unchanged, and compare the policies on its cluster launches where they run.

    Launches get policies at random, and a policy wins if the GPU then gets the program's work done
    sooner. `skip` is the seconds of warm-up to leave alone, from when a process starts CUDA, and
    `duration` the seconds to watch after that. `kernel` selects symbols that contain one of those
    patterns. `independent_blocks` says that no block waits for another cluster. `replicates`
    repeats the command, for as long as it succeeds.

    `capture` saves launches of the kernel whose symbol contains that pattern, with their memory,
    and writes a spec for `tune` into the run's folder. It keeps the `capture_shapes` costliest
    shapes, each of which may point to `capture_limit` megabytes.

    The run is stored in `out`, by default a new folder under results/, with its policy table.
    `Run.meta["program"]["exit_statuses"]` says how the program ended; that raises nothing.
    """
    words = parse_command(command)
    replicates = values.integer("replicates", replicates, 1, 1000)
    seed = parse_seed(seed)
    patterns = () if kernel is None else values.axis("kernel", kernel, lambda _, word: str(word))
    options: dict[str, Any] = {
        "skip": values.number("skip", skip, 0, 1e7),
        "duration": None if duration is None else values.number("duration", duration, 0.01, 1e7),
        "kernel": list(patterns),
        "independent_blocks": values.flag("independent_blocks", independent_blocks),
    }
    if capture is not None:
        if not isinstance(capture, str) or not capture.strip() or not capture.isprintable():
            raise values.rejected("capture", capture, "a part of a kernel's symbol")
        options["capture"] = capture.strip()
        options["capture_shapes"] = values.integer("capture_shapes", capture_shapes, 1, 64)
        options["capture_limit"] = values.number("capture_limit", capture_limit, 0, 1e7)
    elif (capture_shapes, capture_limit) != (CAPTURED_SHAPES, CAPTURE_LIMIT_MB):
        raise UsageError("--capture-shapes and --capture-limit need --capture.")
    method = {"seed": seed, "threshold": values.threshold("threshold", threshold)}
    gpus = request.BACKEND.gpus()
    cupti = request.BACKEND.cupti()
    require_driver(gpus)
    settings: dict[str, Any] = {
        "CUPTI": cupti,
        "SKIP_MS": round(1000 * options["skip"]),
        "DURATION_MS": round(1000 * (options["duration"] or 0)),
        "KERNELS": "\n".join(patterns),
        "INDEPENDENT_BLOCKS": int(options["independent_blocks"]),
        "CAPTURE": options.get("capture"),
        "CAPTURE_SHAPES": options.get("capture_shapes"),
        "CAPTURE_BYTES": round(1e6 * options.get("capture_limit", 0)),
    }
    program = Program(as_text(words), options, ())
    packages = provenance.packages(request.BACKEND)
    watch = Watch(provenance.now(), program, method, tuple(gpus), packages, provenance.git_state())
    label = slug(program_name(words)) or "program"
    with claimed(values.path(out) if out else None, label) as folder, ExitStack() as stack:
        files = WatchLogs(folder / LOGS)
        stack.enter_context(_keeping_logs(files))
        with ThreadPoolExecutor(1) as pool:
            if cores() >= _SPARE_CORES:
                pool.submit(importlib.import_module, "policybench.programs.watch.from_logs")
            for number in range(replicates):
                ending = _run_once(words, settings | {"SEED": seed + number}, files, watch)
                settings["CAPTURE"] = None  # one replicate is enough
                if ending.status or ending.asked_to_end:
                    break
        from policybench.programs.watch.from_logs import run_from_logs

        return run_from_logs(files, watch)


def _run_once(words: list[str], settings: dict[str, Any], files: WatchLogs, watch: Watch) -> Ending:
    before = watch.program
    with writing_to(files.run):
        files.save(watch)
        logs = causes.prepare(files.of_replicate(len(before.exit_statuses)))
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        monitor_other_processes(request.BACKEND, watch.gpus, logs, watch.shared_gpus),
    ):
        ending = run_program(words, preloading(library(Path(scratch)), settings | {"LOG": logs}))
    watch.program = msgspec.structs.replace(
        before,
        exit_statuses=(*before.exit_statuses, ending.status),
        signal=ending.signal,
        notes=tuple(filter(None, [*before.notes, causes.still_running(logs)])),
    )
    with suppress(OSError):  # on a full disk the logs are still worth reading
        files.save(watch)
    return ending


@contextmanager
def _keeping_logs(files: WatchLogs) -> Iterator[None]:
    """Whatever stops a watch, say how to get at what it has measured."""
    try:
        yield
    except BaseException as error:
        if not files.hold_anything() and not causes.is_written_to(files.replicates()):
            files.delete()
        if not files.await_reading():
            raise
        command = f"policybench show {shlex.quote(str(files.run))}"
        log.warning("The logs are kept. To make the run from them: %s", command)
        if isinstance(error, MemoryError):
            raise PolicybenchError("There is too little memory to read the logs.") from None
        raise
