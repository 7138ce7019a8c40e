"""Measure cells once each: stage one, check each policy, time the rounds, trace it."""

import traceback
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from policybench.engine.job import Job
from policybench.engine.measurement import Measurement
from policybench.engine.placement import KEPT_TRACES, placement
from policybench.engine.schedule import round_orders
from policybench.gpu.interface import Backend, CellFailure, Conditions, Device, GpuInfo, Trial
from policybench.kernels.workload import Unlaunchable
from policybench.plan.cells import Cell

LAUNCHING = "launching"
_ATTEMPTS = 3
_THROTTLED_BELOW = (
    0.75  # of the top clock; a busy card often sits a little under it at its power cap
)


def measure_cells(
    job: Job, replicate: int, indexes: list[int], backend: Backend, send: Callable[[Any], None]
) -> None:
    """A worker's task. It sends the card's SM groups once it has the GPU.

    For each cell it then sends LAUNCHING, if it gets that far, and a measurement. It ends after
    its first failed cell, whose kernel may have damaged the context.
    """
    device = backend.open(job.gpu, (job.spec.seed, replicate))
    send(device.sm_groups())
    for index in indexes:
        measurement = measure_cell(
            device, job, job.cells[index], replicate, lambda: send(LAUNCHING)
        )
        send(measurement)
        if measurement.status == "failed":
            return


def measure_cell(
    device: Device, job: Job, cell: Cell, replicate: int, on_launch: Callable[[], None]
) -> Measurement:
    """`on_launch` is called between setting the cell up and its first launch."""
    spec, outcome = job.spec, partial(Measurement, cell.index, replicate)
    try:
        trial = device.stage(cell, job.workloads[cell.kernel], job.binaries(cell), spec.policy)
        on_launch()
        # The baseline goes first: with no reference, its result is what the others must match.
        for policy in dict.fromkeys([spec.baseline, *spec.policy]):
            trial.check(policy)
        policies = list(spec.arms.values())
        planned = round_orders(len(policies), spec.rounds, (spec.seed, replicate, cell.index))
        orders, times_us = _time(trial, policies, planned)
        conditions, evidence = device.conditions(), []
        if replicate == 0:
            keep = len(job.cells) <= KEPT_TRACES or _differ(orders, times_us)
            evidence = placement(trial, spec.policy, cell.cluster_size, job.gpu.sm_count, keep)
    except Unlaunchable as reason:
        return outcome("skipped", "unlaunchable", str(reason))
    except Exception as error:
        return outcome("failed", *_cause_and_reason(error), traceback.format_exc())
    return outcome(
        "throttled" if _is_throttled(conditions, job.gpu) else "ok",
        facts=asdict(trial.facts),
        conditions={**asdict(conditions), "lost_rounds": spec.rounds - len(orders)},
        orders=orders,
        times_us=times_us,
        placement=evidence,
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


def _differ(orders: list[list[int]], times_us: list[list[float]]) -> bool:
    """Whether the arms are far enough apart for a full trace to be worth its space."""
    totals = np.bincount(np.ravel(orders), np.ravel(times_us))
    return bool(totals.max() > 1.05 * totals.min())


def _cause_and_reason(error: Exception) -> tuple[str, str]:
    if isinstance(error, CellFailure):
        return error.cause, str(error)
    cause = "out_of_memory" if isinstance(error, MemoryError) else "error"
    return cause, f"{type(error).__name__}: {error}"


def _is_throttled(conditions: Conditions, gpu: GpuInfo) -> bool:
    clock, top = conditions.sm_clock_mhz, gpu.max_sm_clock_mhz
    return bool(conditions.throttle_reasons and clock and top and clock < _THROTTLED_BELOW * top)
