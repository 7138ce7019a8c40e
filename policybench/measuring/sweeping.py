"""A sweep's strategy: every cell in every replicate, and then the unclear ones in a few more."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from policybench.gpu.interface import Backend, CellFailure
from policybench.measuring.engine import Strategy
from policybench.measuring.job import Job, make_job
from policybench.measuring.ledger import Ledger
from policybench.measuring.progress import Report
from policybench.measuring.provenance import describe
from policybench.measuring.replicate import visit_each
from policybench.measuring.request import SWEEP_WORKER_MODULE, Request
from policybench.measuring.rounds import cell_order
from policybench.measuring.visits import Pass, ended
from policybench.model.kinds import SweptRun
from policybench.model.measurement import Measurement
from policybench.model.metadata import GpuInfo, Metadata
from policybench.store.writer import RunWriter
from policybench.workloads.workload import Unlaunchable


class Sweep(Strategy):
    worker_module = SWEEP_WORKER_MODULE

    def __init__(self, backend: Backend, job: Job) -> None:
        self.job = job
        self._backend = backend
        self._ledger = Ledger(job.spec)
        self._steps_done = 0

    @classmethod
    def for_gpus(cls, request: Request, gpus: Sequence[GpuInfo]) -> list[Self]:
        return [cls(request.backend, make_job(request, gpu)) for gpu in gpus]

    @property
    def expected_passes(self) -> int:
        return self.job.spec.replicates + self.job.spec.extra_replicates

    def describe(self) -> Metadata:
        return describe(SweptRun, self._backend, self.job)

    def passes(self, writer: RunWriter) -> Iterator[Pass]:
        job = self.job
        ledger = self._ledger
        wanted = self.job.cells
        for measurement in writer.measurements:
            self._enter(measurement)
        for failure in self._compile_failures():
            writer.append(failure)
            self._enter(failure)
        for replicate in range(self.expected_passes):
            if replicate == job.spec.replicates:
                wanted = [job.cells[index] for index in sorted(ledger.unsettled())]
            cells = cell_order(wanted, (job.spec.seed, replicate))
            while left := {c.index: ledger.so_far(c) for c in cells if ledger.lacks(c, replicate)}:
                yield Pass(job, replicate, partial(visit_each, job, replicate, left))

    def record(self, message: Measurement, writer: RunWriter, report: Report) -> None:
        writer.append(message)
        self._enter(message)
        cells = self.job.cells
        replicates = self.job.spec.replicates
        doing = f"replicate {message.replicate + 1}/{replicates}, {cells[message.cell].kernel}"
        if message.replicate >= replicates:
            doing = "extra replicates of the unclear cells"
        report(self._steps_done / (len(cells) * replicates), doing)

    def _enter(self, measurement: Measurement) -> None:
        self._ledger.enter(measurement)
        left = max(0, self.job.spec.replicates - measurement.replicate)
        self._steps_done += left if measurement.ends_cell else min(left, 1)

    def _compile_failures(self) -> Iterator[Measurement]:
        """A measurement for each cell that cannot exist or did not compile. It needs no worker."""
        for cell in (cell for cell in self.job.cells if cell.index not in self._ledger.ended):
            try:
                self.job.binaries(cell)
            except (CellFailure, Unlaunchable) as error:
                untried = next(r for r in itertools.count() if self._ledger.lacks(cell, r))
                yield replace(ended(cell, untried, error), diagnosis="")
