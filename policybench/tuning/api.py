"""`policybench.tune`. It imports pandas late, while the first worker is starting."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from policybench.api.sweep import resumed
from policybench.measuring.request import SpecSource
from policybench.model import values
from policybench.tuning.request import TUNE_WORKER_MODULE, tuning_request
from policybench.workers.standby import on_standby

if TYPE_CHECKING:
    from policybench.api.run import Run


def tune(
    spec: SpecSource = None,
    *,
    present: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    tunable: str | Sequence[str] | None = None,
    budget: float | str | None = None,
    worst_case: bool | None = None,
    most_leaves: int | str | None = None,
    out: str | PathLike[str] | None = None,
    device: object = None,
    resume: str | PathLike[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> "Run":
    """Search for a kernel's or a function's best launch, confirm it, store the run and return it.

    `spec`, `settings`, `out`, `device` and `resume` are as for `sweep`. It searches the policy,
    the cluster, the blocks per SM, the block, the grid and the `tunable` parameters. The other
    parameters are the problem size. Over several sizes it gives `Run.heuristic`: one decision tree
    of at most `most_leaves` launches, by default 12.

    `present` is your launch as it is now, such as {"cluster_size": 4, "block_size": 256,
    "grid": 66}. The gain is measured against it, and other launches must give the same output.
    A value can be an expression of the size. Or give a list, in which each launch has its size.
    `budget` is in seconds. `worst_case` also finds the one launch that does best under its worst
    conditions.

    Print the run for the answer and its code, or see `Run.tuned`, `best`, `safest` and `search`.
    """
    settings.update(present=present, tunable=tunable, budget=budget, worst_case=worst_case)
    settings.update(most_leaves=most_leaves)
    if resume is not None:
        others = {"spec": spec, "out": out, "device": device}
        return resumed(values.path(resume), progress, {**others, **settings})

    request = tuning_request(spec, settings)
    with on_standby(request.backend, TUNE_WORKER_MODULE):
        from policybench.api.publish import published
        from policybench.measuring.runs import start
        from policybench.tuning.strategy import strategy_for

        folder, runs = start(
            strategy_for(request),
            request,
            device,
            None if out is None else values.path(out),
            progress,
        )
        return published(runs, folder)
