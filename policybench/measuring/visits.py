"""The engine's work on the GPU: stage a cell, check it, time its rounds and trace it."""

import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from policybench.gpu.interface import Backend, CellFailure, Conditions, Device, Trial
from policybench.measuring.job import Job
from policybench.measuring.rounds import Rounds, StoppingRule, time_rounds
from policybench.measuring.tracing import placement
from policybench.model.arithmetic import Impossible
from policybench.model.cells import Cell
from policybench.model.measurement import Measurement
from policybench.model.metadata import GpuInfo
from policybench.workloads.workload import Unlaunchable

_THROTTLED_BELOW = 0.75  # of the top clock, which a busy card at its power cap sits just under


@dataclass(frozen=True)
class Visit:
    """What to do with one cell, in one go."""

    cell: Cell
    arms: Sequence[str]
    """The policy that each arm launches with."""
    checked: Sequence[str]
    """The policies under which its result is checked first."""
    orders: Iterator[list[int]]
    stopping: StoppingRule
    reference: Cell | None = None
    """A launch whose result it must match."""
    is_traced: bool = False
    traces_a_tie: bool = True
    stage: Callable[[], Trial] | None = None
    """In place of the job's own staging."""


Send = Callable[[Any], None]
Visits = Generator[Visit, Measurement, None]
"""Yields each visit, and is given its measurement in return."""


@dataclass(frozen=True)
class Process:
    """What a route can use in its worker process."""

    device: Device
    send: Send
    send_later: Send
    """With the next message, which saves waking the parent. Nothing may use the GPU meanwhile."""
    began_s: float
    """On the monotonic clock, when the process began to take the GPU."""


@dataclass(frozen=True)
class Pass:
    """The work of one fresh process. `route` says what to visit, and sends what is to be kept."""

    job: Job
    replicate: int
    route: Callable[[Process], Visits]


@dataclass(frozen=True)
class Busy:
    """Tells the parent which cell to blame if the worker is lost, and which time limit applies."""

    cell: int
    is_launching: bool = False


def make_pass(work: Pass, backend: Backend, send: Send) -> None:
    """A worker's task. It sends the topology, then lists of messages. The last message is None."""
    began_s = time.monotonic()
    device = backend.open(work.job.gpu, (work.job.spec.seed, work.replicate))
    send(device.topology())
    waiting: list[Any] = []

    def send_now(message: Any) -> None:
        send([*waiting, message])
        waiting.clear()

    visitor = Visitor(work.job, work.replicate, device, send_now)
    visits = work.route(Process(device, send_now, waiting.append, began_s))
    with suppress(StopIteration):
        visit = next(visits)
        while True:
            visit = visits.send(visitor.measure(visit))
    send_now(None)


class Visitor:
    """Carries out visits. It keeps the outputs of the latest reference launch."""

    def __init__(
        self, job: Job, replicate: int, device: Device, send: Send = lambda message: None
    ) -> None:
        self._job = job
        self._replicate = replicate
        self._device = device
        self._send = send
        self._reference: Cell | None = None
        self._answer: Any = None

    def measure(self, visit: Visit) -> Measurement:
        """Carry out a visit. A failure is returned as a measurement of the cell that failed."""
        began_s = time.perf_counter()
        launching = visit.reference or visit.cell
        try:
            self._run_reference(visit.reference)
            launching = visit.cell
            trial = self._stage(
                visit.cell, [*dict.fromkeys(visit.arms)], visit.is_traced, visit.stage
            )
            trial.check(*visit.checked)
            rounds = time_rounds(trial, visit.arms, visit.orders, visit.stopping)
            return self._completed(visit, trial, rounds, began_s)
        except Exception as error:
            return ended(launching, self._replicate, error)

    def _run_reference(self, reference: Cell | None) -> None:
        if reference == self._reference:
            return
        self._reference = self._answer = None
        if reference:
            trial = self._stage(reference, self._job.spec.policy, is_traced=False)
            trial.check(self._job.spec.baseline)
            self._reference = reference
            self._answer = trial.answer()

    def _stage(
        self,
        cell: Cell,
        policies: Sequence[str],
        is_traced: bool,
        stage: Callable[[], Trial] | None = None,
    ) -> Trial:
        self._send(Busy(cell.index))
        trial = stage() if stage else self._job.stage(self._device, cell, is_traced, policies)
        if self._reference:
            trial.expect_answer(self._answer)
        self._send(Busy(cell.index, is_launching=True))
        return trial

    def _completed(self, visit: Visit, trial: Trial, rounds: Rounds, began_s: float) -> Measurement:
        conditions = self._device.conditions()
        held_sms = [",".join(map(str, sms)) for sms in trial.held_sms]
        evidence = []
        if visit.is_traced:
            evidence = placement(trial, self._job, visit.cell, rounds, visit.traces_a_tie)
        return Measurement(
            visit.cell.index,
            self._replicate,
            "throttled" if _is_throttled(conditions, self._job.gpu) else "ok",
            facts=dict(vars(trial.facts)),
            conditions={
                **vars(conditions),
                "lost_rounds": rounds.lost,
                "timing_s": round(rounds.wall_s, 6),
                "elapsed_s": round(time.perf_counter() - began_s, 6),
            },
            orders=rounds.orders,
            times_us=rounds.times_us,
            placement=evidence,
            kernel_us=rounds.kernel_us,
            held_sms=held_sms,
            warnings=list(trial.warnings),
        )


def ended(cell: Cell, replicate: int, error: Exception) -> Measurement:
    if isinstance(error, Unlaunchable | Impossible):
        return Measurement(cell.index, replicate, "skipped", "unlaunchable", str(error))
    if isinstance(error, CellFailure):
        cause = error.cause
        reason = str(error)
    else:
        cause = "out_of_memory" if isinstance(error, MemoryError) else "error"
        reason = f"{type(error).__name__}: {error}"
    stack = "".join(traceback.format_exception(error))
    return Measurement(cell.index, replicate, "failed", cause, reason, stack)


def _is_throttled(conditions: Conditions, gpu: GpuInfo) -> bool:
    clock, top = conditions.sm_clock_mhz, gpu.max_sm_clock_mhz
    return bool(conditions.throttle_reasons and clock and top and clock < _THROTTLED_BELOW * top)
