"""Time one cell under one policy in this process, for the pytest plugin."""

import math
from collections.abc import Callable
from typing import Any

from policybench.engine.measure import measure_cell
from policybench.errors import PolicybenchError, UsageError
from policybench.kernels.own import checking
from policybench.kernels.own.target import Callee
from policybench.sweeping.here import job_here, request_for_function
from policybench.sweeping.request import make_request

_ONE_SHAPE = {"blocks_per_sm": "max", "waves": 1}


def time_policy(
    subject: Callable[..., Any] | str | None, policy: str, samples: int, **settings: Any
) -> tuple[list[float], dict[str, Any]]:
    """The microseconds of each launch, and what they were measured on.

    `subject` is a function, as for `measure`, or else a spec, as for `sweep`, of exactly one cell.
    """
    device = settings.pop("device", None)
    # The control arm repeats the policy, so each round gives two samples.
    settings.update(policy=policy, baseline=policy, rounds=max(2, math.ceil(samples / 2)))
    if callable(subject):
        callee = Callee(subject, settings.pop("outputs", ()), settings.pop("stream", None))
        checks = {key: settings.pop(key) for key in checking.KEYS if key in settings}
        request = request_for_function(
            callee, checking.Checking.parse("fn", checks), None, settings
        )
    else:
        request = make_request(subject or _ONE_SHAPE, settings)
    with job_here(request, device) as (job, card):
        cell = job.cells[-1]  # for a function, the one in which all its kernels take the policy
        if len(job.cells) > 1 and not callable(subject):
            raise UsageError(
                f"A benchmark is one cell, not {len(job.cells)}. Give each axis one value."
            )
        result = measure_cell(card, job, cell)
    if result.status != "ok":
        raise PolicybenchError(
            f"The cell is {result.status}: {result.reason or 'the clock was low'}"
        )
    times_us = [time_us for in_round in result.times_us for time_us in in_round]
    return times_us[:samples], {"gpu": job.gpu.name, "policy": policy, **result.conditions}
