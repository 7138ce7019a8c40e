"""The strategy of a run of two versions."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from policybench.gpu.interface import CellFailure
from policybench.measuring.engine import Strategy
from policybench.measuring.progress import Report
from policybench.measuring.provenance import describe
from policybench.measuring.rounds import cell_order
from policybench.measuring.visits import Pass
from policybench.model.cells import Cell
from policybench.model.measurement import Measurement
from policybench.model.metadata import GpuInfo, Metadata
from policybench.store.writer import RunWriter
from policybench.tracking.versions import pairing
from policybench.tracking.versions.kind import IDENTICAL, PairedRun, Pairing
from policybench.tracking.versions.turns import Described, PairedJob, take_turns

_NO_FACTS = dict.fromkeys(("registers", "spill_bytes", "occupancy")) | dict.fromkeys(
    ("launch", "imports", "note"), ""
)


class TwoVersions(Strategy):
    worker_module = "policybench.tracking.versions.turns"

    def __init__(self, request: pairing.PairedRequest, gpu: GpuInfo) -> None:
        new, base = pairing.jobs(request, gpu)
        partners, self._missing = pairing.partners(new, base)
        self.job: PairedJob = PairedJob(
            **vars(new),
            base=base,
            partners=partners,
            base_policies=pairing.base_policies(new, base),
            trees=request.trees,
            scratch=request.scratch,
        )
        self._request = request
        self._rows: list[dict[str, Any]] = []
        self._done: set[int] = set()
        self._ended: set[int] = set()

    @classmethod
    def for_gpus(cls, request: pairing.PairedRequest, gpus: Sequence[GpuInfo]) -> list[Self]:
        return [cls(request, gpu) for gpu in gpus]

    @property
    def expected_passes(self) -> int:
        has_functions = any(map(self.job.is_function, self.job.cells))
        return self.job.spec.replicates * (1 + has_functions)

    def describe(self) -> Metadata:
        missing = [cell.row() for cell in self._missing]
        about = Pairing(
            self._request.against, self.job.trees.commit, missing, self._request.overridden
        )
        meta = describe(PairedRun, self._request.backend, self.job, pairing=about)
        return meta.updated(arms=tuple(self.job.arms))

    def passes(self, writer: RunWriter) -> Iterator[Pass]:
        job = self.job
        for measurement in filter(None, map(self._without_a_launch, job.cells)):
            self._ended.add(measurement.cell)
            writer.append(measurement)
        rng = random.Random(job.spec.seed)
        for replicate in range(job.spec.replicates):
            cells = cell_order(job.cells, (job.spec.seed, replicate))
            of_base = [c for c in cells if job.is_function(c) and c.index in job.partners]
            for version, wanted in rng.sample([("new", cells), ("base", of_base)], 2):
                self._done = set()
                while left := [cell for cell in wanted if self._lacks(cell)]:
                    yield Pass(job, replicate, partial(take_turns, job, replicate, version, left))
            if replicate == 0:
                writer.note(versions=self._rows)
                absent = {
                    r["cell"] for r in self._rows if (r["version"], r["launch"]) == ("base", "")
                }
                partners = {at: cell for at, cell in job.partners.items() if at not in absent}
                job = replace(job, partners=partners)

    def _lacks(self, cell: Cell) -> bool:
        return cell.index not in self._done and cell.index not in self._ended

    def _without_a_launch(self, cell: Cell) -> Measurement | None:
        job = self.job
        if cell.impossible:
            return Measurement(cell.index, 0, "skipped", "unlaunchable", cell.impossible)
        try:
            job.binaries(cell)
        except CellFailure as failure:
            return Measurement(cell.index, 0, "failed", failure.cause, str(failure))
        partner = job.partners.get(cell.index)
        has_same_policies = all(ours == theirs for ours, theirs in job.base_policies.items())
        if partner and has_same_policies and pairing.is_identical(job, cell, job.base, partner):
            reason = "its machine code and its launch are the same in both versions"
            return Measurement(cell.index, 0, "skipped", IDENTICAL, reason)
        return None

    def record(self, message: Described | Measurement, writer: RunWriter, report: Report) -> None:
        if isinstance(message, Described):
            return self._rows.append(_NO_FACTS | message.row)
        writer.append(message)
        (self._ended if message.ends_cell else self._done).add(message.cell)
        replicates = self.job.spec.replicates
        report(
            (message.replicate + 1) / replicates, f"replicate {message.replicate + 1}/{replicates}"
        )
