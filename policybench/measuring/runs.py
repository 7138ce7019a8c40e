"""Start or resume a run on this machine's GPUs. Each GPU writes a run of its own."""

import logging
import pkgutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from rich.progress import Progress

from policybench.errors import PolicybenchError, UsageError
from policybench.gpu.interface import Backend
from policybench.measuring.engine import Strategy, fresh_workers, messages_from
from policybench.measuring.job import select_gpus
from policybench.measuring.progress import progress_bars
from policybench.measuring.request import Request, stored_request
from policybench.measuring.storing import finish
from policybench.model.metadata import Git, GpuInfo, Metadata, Resumption
from policybench.model.policies import Topology
from policybench.store.files import read_meta
from policybench.store.folders import (
    gpu_folder_name,
    incomplete,
    slug,
    writing_to,
)
from policybench.store.ownership import claimed, locked
from policybench.store.reader import find_runs
from policybench.store.writer import RunWriter

log = logging.getLogger("policybench")


@dataclass(frozen=True)
class _OpenRun:
    strategy: Strategy
    writer: RunWriter


def start(
    kind: type[Strategy],
    request: Request,
    device: object,
    out: Path | None,
    progress: bool,
    meanwhile: Callable[[], None] = lambda: None,
) -> tuple[Path, list[Path]]:
    """Returns `out`, and each GPU's run: `out` itself, or with several a folder inside it."""
    with ExitStack() as stack:
        if out:
            stack.enter_context(claimed(out, ""))
        gpus = select_gpus(request.backend.gpus(), device)
        strategies = kind.for_gpus(request, gpus)
        label = slug(gpus[0].name) if len(gpus) == 1 else f"{len(gpus)}-gpus"
        out = out or stack.enter_context(claimed(None, label))
        folders = [out]
        if len(gpus) > 1:
            folders = [stack.enter_context(claimed(out / gpu_folder_name(g), "")) for g in gpus]

        runs = []
        for strategy, folder in zip(strategies, folders, strict=True):
            meta = strategy.describe()
            with writing_to(folder):
                writer = RunWriter.create(folder, meta, strategy.job.cells)
            runs.append(_OpenRun(strategy, stack.enter_context(closing(writer))))
        _measure_all(request.backend, runs, out, progress, meanwhile)
    return out, folders


def resume(
    path: Path, progress: bool, request_of: Callable[[Metadata], Request] = stored_request
) -> list[Path]:
    """Finish the run at `path`, or the runs inside it. Returns them all."""
    folders = find_runs(path)
    unfinished = {f: meta for f in folders if not (meta := read_meta(f)).complete}
    if len({meta.gpu.uuid for meta in unfinished.values()}) < len(unfinished):
        raise UsageError(
            f"{path} holds several unfinished runs of one GPU. Resume them one by one."
        )
    with ExitStack() as stack:
        runs = []
        for folder, meta in unfinished.items():
            if not meta.strategy:
                raise UsageError(
                    f"A run of {meta.command_name} cannot be resumed. Start a new run."
                )
            stack.enter_context(locked(folder))
            kind: type[Strategy] = pkgutil.resolve_name(meta.strategy)
            request = request_of(meta)
            strategy = kind.for_stored_run(
                request, meta, _same_gpu(request.backend, folder, meta.gpu)
            )
            now = strategy.describe()
            _require_same_kernels(folder, meta, now)
            with writing_to(folder):
                note = Resumption(now.created, now.gpu, now.packages, now.git or Git())
                writer = stack.enter_context(closing(RunWriter.reopen(folder, note)))
            if writer.first_planned != [cell.row() for cell in strategy.job.cells]:
                raise UsageError(
                    f"The spec in {folder} no longer gives the same cells. Start a new run."
                )
            runs.append(_OpenRun(strategy, writer))
        if runs:
            _measure_all(request.backend, runs, path, progress, lambda: None)
    return folders


def _same_gpu(backend: Backend, folder: Path, original: GpuInfo) -> GpuInfo:
    for gpu in backend.gpus():
        if gpu.uuid == original.uuid:
            return gpu
    raise UsageError(
        f"{folder} was measured on another GPU ({original.name}, GPU-{original.uuid}), and even "
        "cards of one model place clusters differently. Resume it there, or start a new run."
    )


def _require_same_kernels(folder: Path, stored: Metadata, current: Metadata) -> None:
    changed = [n for n, old in stored.kernels.items() if not old.is_same_code(current.kernels[n])]
    if changed:
        raise UsageError(
            f"The source of {', '.join(changed)} has changed since {folder} was started. "
            "Restore it, or start a new run. For a built-in kernel, use the release of "
            "policybench that started the run."
        )


def _measure_all(
    backend: Backend,
    runs: Sequence[_OpenRun],
    out: Path,
    progress: bool,
    meanwhile: Callable[[], None],
) -> None:
    """Measure every run. An error on one GPU is raised once the other GPUs are done.

    `meanwhile` is called as they start. The work is in threads even for one GPU, so Ctrl-C never
    lands in the middle of a write.
    """
    stop = Event()
    try:
        with progress_bars(progress) as (bars, draw), ThreadPoolExecutor(len(runs)) as pool:
            try:
                futures = [  # the context holds the worker that is on standby
                    pool.submit(copy_context().run, _measure, backend, each, bars, stop)
                    for each in runs
                ]
                meanwhile()
                # With a timeout, as a signal that another thread received would not end the wait.
                while wait(futures, timeout=0.25).not_done:
                    draw()
                draw()
            finally:
                stop.set()
        for future in futures:
            future.result()
    except BaseException:
        if not all(run.writer.is_discarded for run in runs):
            log.warning(incomplete(out, runs[0].writer.meta))
        raise


def _measure(backend: Backend, run: _OpenRun, bars: Progress, stop: Event) -> None:
    strategy, writer = run.strategy, run.writer
    bar = bars.add_task(strategy.job.gpu.name, total=1, doing="starting")

    def report(share: float, doing: str) -> None:
        bars.update(bar, completed=share, doing=doing)

    workers = fresh_workers(backend, stop, strategy.worker_module, strategy.expected_passes)
    try:
        with closing(workers):
            for message in messages_from(workers, strategy.passes(writer)):
                if isinstance(message, Topology):
                    writer.note_topology(message)
                else:
                    strategy.record(message, writer, report)
            finish(writer)  # while the last worker ends
    except OSError as error:
        raise PolicybenchError(
            f"Cannot continue writing {writer.folder}: {error.strerror}. "
            "What was measured is kept. Fix the problem, then resume."
        ) from None
