"""Stage cells so that every launch of a problem is held to the result of one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from policybench.gpu.interface import CellFailure, Device, Trial
from policybench.measuring.job import Job
from policybench.model.cells import Cell


@dataclass(frozen=True)
class Busy:
    """Tells the parent which cell to blame if the worker is lost, and which time limit applies."""

    cell: int
    is_launching: bool = False


class Examiner:
    """It keeps the answer of the latest problem, as the device keeps that one's input."""

    def __init__(self, job: Job, device: Device, send: Callable[[Busy], None]) -> None:
        self._job, self._device, self._send = job, device, send
        self._problem: Hashable = None
        self._answer: Any = None

    def learn(self, reference: Cell, blamed: int | None = None) -> None:
        """Launch it, unless its problem's answer is known already."""
        workload = self._job.workloads[reference.kernel]
        if (problem := reference.problem(workload.tunable)) != self._problem:
            self.forget()
            if not workload.checks_itself:
                trial = self._stage(reference, reference.index if blamed is None else blamed)
                trial.check(self._job.spec.baseline)
                self._answer = trial.answer()
            self._problem = problem

    def forget(self) -> None:
        self._problem = self._answer = None

    def stage(self, cell: Cell, policies: Sequence[str] = (), traced: bool = False) -> Trial:
        """After `learn`, for a cell of that problem."""
        return self._stage(cell, cell.index, policies, traced)

    def still_holds(self, reference: Cell, suspect: Cell) -> bool:
        """A launch with a wrong result may also have written over the input."""
        try:
            self._stage(reference, suspect.index).check(self._job.spec.baseline)
        except CellFailure:
            return False
        return True

    def _stage(
        self, cell: Cell, blamed: int, policies: Sequence[str] = (), traced: bool = False
    ) -> Trial:
        self._send(Busy(blamed))
        trial = self._job.stage(self._device, cell, traced, policies)
        if self._answer is not None:
            trial.hold_to(self._answer)
        self._send(Busy(blamed, is_launching=True))
        return trial
