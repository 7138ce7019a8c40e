"""Measure cells once each: stage one, check each policy, time the rounds, trace it."""

import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from policybench.gpu.interface import Backend, CellFailure, Conditions, Device, Trial
from policybench.measuring.job import Job
from policybench.measuring.rounds import Rounds, time_rounds
from policybench.measuring.stopping import Moments, for_extra_replicate
from policybench.measuring.tracing import placement
from policybench.model.cells import Cell
from policybench.model.measurement import Measurement
from policybench.model.metadata import GpuInfo
from policybench.model.spec import Spec
from policybench.workloads.workload import Unlaunchable

LAUNCHING = "launching"
_THROTTLED_BELOW = 0.75  # of the top clock, which a busy card at its power cap sits just under


def measure_cells(
    job: Job,
    replicate: int,
    earlier: Mapping[int, Moments | None],
    backend: Backend,
    send: Callable[[Any], None],
) -> None:
    """A worker's task. `earlier` has the cells in order, with what other replicates saw of them.

    It sends the topology once it has the GPU. For each cell it then sends LAUNCHING, if it
    gets that far, and a measurement. It ends after its first failed cell, whose kernel may have
    damaged the context.
    """
    device = backend.open(job.gpu, (job.spec.seed, replicate))
    send(device.topology())
    for index, seen in earlier.items():
        measurement = measure_cell(
            device, job, job.cells[index], replicate, lambda: send(LAUNCHING), seen
        )
        send(measurement)
        if measurement.status == "failed":
            return


def measure_cell(
    device: Device,
    job: Job,
    cell: Cell,
    replicate: int = 0,
    on_launch: Callable[[], None] = lambda: None,
    earlier: Moments | None = None,
) -> Measurement:
    """`on_launch` is called between setting the cell up and its first launch."""
    # Only the first replicate traces, so only it needs the traced build.
    spec, began_s, traced = job.spec, time.perf_counter(), replicate == 0
    try:
        trial = job.stage(device, cell, traced)
        on_launch()
        check_policies(trial, spec)
        if earlier is not None and replicate >= spec.replicates:
            spec = for_extra_replicate(spec, earlier, replicate)
        rounds = time_rounds(trial, spec, (spec.seed, replicate, cell.index), earlier)
        return completed(device, job, cell, replicate, trial, rounds, began_s, traced)
    except Exception as error:
        return ended(cell, replicate, error)


def check_policies(trial: Trial, spec: Spec) -> None:
    """The baseline goes first: with no reference, its result is what the others must match."""
    for policy in dict.fromkeys([spec.baseline, *spec.policy]):
        trial.check(policy)


def completed(
    device: Device,
    job: Job,
    cell: Cell,
    replicate: int,
    trial: Trial,
    rounds: Rounds,
    began_s: float,
    traced: bool,
) -> Measurement:
    conditions = device.conditions()
    held_sms = [",".join(map(str, sms)) for sms in trial.held_sms]
    evidence = placement(trial, job, cell, rounds) if traced else []
    return Measurement(
        cell.index,
        replicate,
        "throttled" if _is_throttled(conditions, job.gpu) else "ok",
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
    if isinstance(error, Unlaunchable):
        return Measurement(cell.index, replicate, "skipped", "unlaunchable", str(error))
    stack = "".join(traceback.format_exception(error))
    return Measurement(cell.index, replicate, "failed", *cause_and_reason(error), stack)


def cause_and_reason(error: Exception) -> tuple[str, str]:
    if isinstance(error, CellFailure):
        return error.cause, str(error)
    cause = "out_of_memory" if isinstance(error, MemoryError) else "error"
    return cause, f"{type(error).__name__}: {error}"


def _is_throttled(conditions: Conditions, gpu: GpuInfo) -> bool:
    clock, top = conditions.sm_clock_mhz, gpu.max_sm_clock_mhz
    return bool(conditions.throttle_reasons and clock and top and clock < _THROTTLED_BELOW * top)
