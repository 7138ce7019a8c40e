"""Work in the caller's own process: on a live function, under a profiler, or for pytest."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from policybench.errors import PolicybenchError, UsageError
from policybench.gpu.interface import IS_PROFILING, CellFailure, Device
from policybench.measuring.job import Job, make_job, select_gpus
from policybench.measuring.replicate import measure_cell
from policybench.measuring.request import Request, make_request, request_for_function
from policybench.model import values
from policybench.model.cells import Cell, Params
from policybench.model.launches import Launch
from policybench.workloads.workload import Unlaunchable

_ONE_SHAPE = {"blocks_per_sm": "max", "waves": 1}


@contextmanager
def job_in_process(request: Request, wanted: object) -> Iterator[tuple[Job, Device]]:
    """The job, and its GPU, taken by this process until the block ends."""
    backend = request.backend
    gpu, *others = select_gpus(backend.gpus(), backend.current_gpu() if wanted is None else wanted)
    if others:
        raise values.rejected("device", wanted, "one GPU, as this runs in a single process")

    def find(target: Any, variants: Sequence[Params]) -> dict[Params, list[Launch]]:
        try:
            return {params: device.launches(target, params) for params in variants}
        except CellFailure as failure:
            raise UsageError(f"Cannot measure {target.name}: {failure}") from None

    device = backend.open(gpu, (request.spec.seed, 0))
    try:
        yield make_job(request, gpu, find), device
    except BaseException:
        with suppress(Exception):  # after a fault this fails too, and would hide the cause
            device.close()
        raise
    device.close()


def profile(request: Request, wanted: object, index: object) -> tuple[Cell, tuple[str, ...]]:
    """Launch one cell once under each policy, between profiler marks. Returns what was launched."""
    with ExitStack() as stack:
        stack.callback(IS_PROFILING.reset, IS_PROFILING.set(True))
        job, device = stack.enter_context(job_in_process(request, wanted))
        cell = job.cells[values.integer("cell", index, 0, len(job.cells) - 1)]
        try:
            trial = job.stage(device, cell)
            trial.check(job.spec.baseline)
            for policy in job.spec.policy:
                trial.profile(policy)
        except (CellFailure, Unlaunchable) as problem:
            raise PolicybenchError(f"Cannot launch cell {cell.index}: {problem}") from None
    return cell, job.spec.policy


def time_policy(
    subject: Any, policy: str, samples: int, **settings: Any
) -> tuple[list[float], dict[str, Any]]:
    """The microseconds of each launch, and what they were measured on.

    `subject` is a function, as for `measure`, or else a spec, as for `sweep`, of exactly one cell.
    """
    wanted = settings.pop("device", None)
    # The control arm repeats the policy, so each round gives two samples.
    settings.update(policy=policy, baseline=policy, rounds=max(2, math.ceil(samples / 2)))
    if callable(subject):
        request = request_for_function(subject, settings)
    else:
        request = make_request(subject or _ONE_SHAPE, settings)
    with job_in_process(request, wanted) as (job, device):
        cell = job.cells[-1]  # for a function, the one in which all its kernels take the policy
        if len(job.cells) > 1 and not callable(subject):
            raise UsageError(
                f"A benchmark is one cell, not {len(job.cells)}. Give each axis one value."
            )
        result = measure_cell(device, job, cell)
    if result.status != "ok":
        raise PolicybenchError(
            f"The cell is {result.status}: {result.reason or 'the clock was low'}"
        )
    times_us = [time_us for in_round in result.times_us for time_us in in_round]
    return times_us[:samples], {"gpu": job.gpu.name, "policy": policy, **result.conditions}
