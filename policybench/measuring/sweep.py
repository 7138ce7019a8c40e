"""Start a sweep on this machine's GPUs, or go on with one. Each GPU writes a run of its own."""

import logging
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
from policybench.measuring.job import Job, make_job, select_gpus
from policybench.measuring.progress import Report, progress_bars
from policybench.measuring.provenance import describe
from policybench.measuring.replicates import measure_job
from policybench.measuring.request import Request, stored_request
from policybench.measuring.tuning.candidates import TuningJob, tuning_jobs
from policybench.measuring.tuning.procedure import tune_job
from policybench.model.measurement import Measurement
from policybench.model.metadata import Git, GpuInfo, Metadata, Resumption
from policybench.store.files import read_meta
from policybench.store.folders import (
    gpu_folder_name,
    incomplete,
    new_folder,
    require_vacant,
    slug,
    writing_to,
)
from policybench.store.reader import find_runs
from policybench.store.writer import RunWriter

log = logging.getLogger("policybench")


@dataclass(frozen=True)
class _OpenRun:
    job: Job
    writer: RunWriter


def start(
    request: Request,
    device: object,
    out: Path | None,
    progress: bool,
    meanwhile: Callable[[], None] = lambda: None,
) -> tuple[Path, list[Path]]:
    """Returns `out`, and each GPU's run: `out` itself, or with several a folder inside it."""
    with writing_to(out or "results"):
        if out:
            require_vacant(out)
        gpus = select_gpus(request.backend.gpus(), device)
        jobs = _jobs(request, gpus)
        out = out or new_folder(slug(gpus[0].name) if len(gpus) == 1 else f"{len(gpus)}-gpus")
    folders = [out] if len(gpus) == 1 else [out / gpu_folder_name(gpu) for gpu in gpus]
    with ExitStack() as stack:
        runs = []
        for job, folder in zip(jobs, folders, strict=True):
            meta = describe(request.backend, job).updated(tuning=request.tuning)
            with writing_to(folder):
                writer = RunWriter.create(folder, meta, job.cells)
            runs.append(_OpenRun(job, stack.enter_context(closing(writer))))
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
            request = request_of(meta)
            (job,) = _jobs(request, [_same_gpu(request.backend, folder, meta.gpu)])
            now = describe(request.backend, job)
            _require_same_kernels(folder, meta, now)
            with writing_to(folder):
                note = Resumption(now.created, now.gpu, now.packages, now.git or Git())
                writer = stack.enter_context(closing(RunWriter.reopen(folder, note)))
            if writer.first_planned != [cell.row() for cell in job.cells]:
                raise UsageError(
                    f"The spec in {folder} no longer gives its cells. Start a new run."
                )
            runs.append(_OpenRun(job, writer))
        if runs:
            _measure_all(request.backend, runs, path, progress, lambda: None)
    return folders


def _jobs(request: Request, gpus: Sequence[GpuInfo]) -> Sequence[Job]:
    if request.tuning:
        return tuning_jobs(request, gpus, request.tuning)
    return [make_job(request, gpu) for gpu in gpus]


def _same_gpu(backend: Backend, folder: Path, then: GpuInfo) -> GpuInfo:
    for gpu in backend.gpus():
        if gpu.uuid == then.uuid:
            return gpu
    raise UsageError(
        f"{folder} was measured on another GPU ({then.name}, GPU-{then.uuid}), and even "
        "cards of one model place clusters differently. Resume it there, or start a new run."
    )


def _require_same_kernels(folder: Path, then: Metadata, now: Metadata) -> None:
    if changed := [n for n, old in then.kernels.items() if not old.is_same_code(now.kernels[n])]:
        raise UsageError(
            f"The source of {', '.join(changed)} has changed since {folder} was started. "
            "Restore it (for a built-in kernel, the release that started it), or start a new run."
        )


def _measure_all(
    backend: Backend,
    runs: Sequence[_OpenRun],
    out: Path,
    progress: bool,
    meanwhile: Callable[[], None],
) -> None:
    """Trouble on one GPU is raised once the others are done. `meanwhile` runs as they start.

    The work is in threads even for one GPU, so Ctrl-C never lands in the middle of a write.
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
    job, writer = run.job, run.writer
    bar = bars.add_task(job.gpu.name, total=1, doing="starting")

    def report(share: float, doing: str) -> None:
        bars.update(bar, completed=share, doing=doing)

    try:
        if isinstance(job, TuningJob):
            tune_job(backend, job, writer, stop, report)
        else:
            _sweep_job(backend, job, writer, stop, report)
        writer.finish()
    except OSError as error:
        raise PolicybenchError(
            f"Cannot go on writing {writer.folder}: {error.strerror}. "
            "What was measured is kept. Put that right, then resume."
        ) from None


def _sweep_job(backend: Backend, job: Job, writer: RunWriter, stop: Event, report: Report) -> None:
    cells, replicates = job.cells, job.spec.replicates

    def steps(m: Measurement) -> int:
        return max(0, replicates - m.replicate) if m.ends_cell else int(m.replicate < replicates)

    done = sum(map(steps, writer.measurements))
    measurements = measure_job(backend, job, writer.measurements, stop, writer.note_topology)
    with closing(measurements):
        for m in measurements:
            writer.append(m)
            done += steps(m)
            doing = f"replicate {m.replicate + 1}/{replicates}, {cells[m.cell].kernel}"
            if m.replicate >= replicates:
                doing = "extra replicates of the unclear cells"
            report(done / (len(cells) * replicates), doing)
