"""Measure one cell once: stage it, check each policy, time the rounds."""

import traceback
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from policybench.engine.job import Job
from policybench.engine.measurement import Measurement
from policybench.engine.schedule import round_orders
from policybench.gpu.interface import CellFailure, Conditions, Device, GpuInfo, Trial
from policybench.kernels.workload import Unlaunchable
from policybench.plan.cells import Cell

_ATTEMPTS = 3
_THROTTLED_BELOW = (
    0.75  # of the top clock; a busy card often sits a little under it at its power cap
)


def measure_cell(
    device: Device, job: Job, cell: Cell, replicate: int, on_launch: Callable[[], None]
) -> Measurement:
    """`on_launch` is called between setting the cell up and its first launch."""
    spec, outcome = job.spec, partial(Measurement, cell.index, replicate)
    try:
        workload, binary = job.workloads[cell.kernel], job.compiled.binaries[cell.kernel]
        trial = device.stage(cell, workload, binary, spec.policy)
        on_launch()
        for policy in spec.policy:
            trial.check(policy)
        policies = list(spec.arms.values())
        planned = round_orders(len(policies), spec.rounds, (spec.seed, replicate, cell.index))
        orders, times_us = _time(trial, policies, planned)
    except Unlaunchable as reason:
        return outcome("skipped", "unlaunchable", str(reason))
    except Exception as error:
        return outcome("failed", *_cause_and_reason(error), traceback.format_exc())
    conditions = device.conditions()
    return outcome(
        "throttled" if _is_throttled(conditions, job.gpu) else "ok",
        facts=asdict(trial.facts),
        conditions={**asdict(conditions), "lost_rounds": spec.rounds - len(orders)},
        orders=orders,
        times_us=times_us,
    )


def _time(
    trial: Trial, policies: list[str], planned: list[list[int]]
) -> tuple[list[list[int]], list[list[float]]]:
    """The orders and times of the rounds that could be timed. Lost rounds get further tries."""
    orders, times_us = [], []
    for _ in range(_ATTEMPTS):
        timed = trial.time([[policies[arm] for arm in order] for order in planned])
        orders += [order for order, times in zip(planned, timed, strict=True) if times]
        times_us += [times for times in timed if times]
        planned = [order for order, times in zip(planned, timed, strict=True) if not times]
        if not planned:
            break
    if not orders:
        raise CellFailure("lost", "the host stalled in every round, so no sample could be trusted")
    return orders, times_us


def _cause_and_reason(error: Exception) -> tuple[str, str]:
    if isinstance(error, CellFailure):
        return error.cause, str(error)
    cause = "out_of_memory" if isinstance(error, MemoryError) else "error"
    return cause, f"{type(error).__name__}: {error}"


def _is_throttled(conditions: Conditions, gpu: GpuInfo) -> bool:
    clock, top = conditions.sm_clock_mhz, gpu.max_sm_clock_mhz
    return bool(conditions.throttle_reasons and clock and top and clock < _THROTTLED_BELOW * top)
