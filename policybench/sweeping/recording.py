"""Measure on each card at once, each into its own run folder."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass
from threading import Event

from rich.progress import Progress

from policybench.engine.job import Job
from policybench.engine.measurement import Measurement
from policybench.engine.supervisor import measure_job
from policybench.errors import PolicybenchError
from policybench.gpu.interface import Backend
from policybench.report.progress import progress_bars
from policybench.store.writer import RunWriter


@dataclass(frozen=True)
class Card:
    """One GPU's job, and the run that it goes into."""

    job: Job
    writer: RunWriter


def record_all(
    backend: Backend, cards: Sequence[Card], progress: bool, meanwhile: Callable[[], None]
) -> None:
    """Trouble on one card is raised once the others are done. `meanwhile` runs as they start.

    The work is in threads even for one card, so Ctrl-C never lands in the middle of a write.
    """
    stop = Event()
    with progress_bars(progress) as (bars, draw), ThreadPoolExecutor(len(cards)) as pool:
        try:
            futures = [  # the context holds the worker that is on standby
                pool.submit(copy_context().run, _record, backend, each, bars, stop)
                for each in cards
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


def _record(backend: Backend, card: Card, bars: Progress, stop: Event) -> None:
    job, writer = card.job, card.writer
    cells, replicates = job.cells, job.spec.replicates
    bar = bars.add_task(job.gpu.name, total=len(cells) * replicates, doing="starting")

    def steps(m: Measurement) -> int:
        return replicates - m.replicate if m.ends_cell else 1

    bars.update(bar, completed=sum(map(steps, writer.measurements)))
    measurements = measure_job(backend, job, writer.measurements, stop, writer.note_sm_groups)
    try:
        with closing(measurements):
            for m in measurements:
                writer.append(m)
                doing = f"replicate {m.replicate + 1}/{replicates}, {cells[m.cell].kernel}"
                bars.update(bar, advance=steps(m), doing=doing)
        writer.finish()
    except OSError as error:
        raise PolicybenchError(
            f"Cannot go on writing {writer.folder}: {error.strerror}. "
            "What was measured is kept. Put that right, then resume."
        ) from None
