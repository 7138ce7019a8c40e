"""`policybench.sweep`. It imports pandas late, while the first worker is starting."""

import pkgutil
from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from policybench.errors import UsageError
from policybench.measuring.request import (
    SWEEP_WORKER_MODULE,
    SpecSource,
    make_request,
    stored_request,
)
from policybench.model import values
from policybench.model.kinds import SWEEP_AGAINST
from policybench.workers.standby import on_standby

if TYPE_CHECKING:
    from policybench.api.run import Run


def sweep(
    spec: SpecSource = None,
    *,
    out: str | PathLike[str] | None = None,
    device: object = None,
    resume: str | PathLike[str] | None = None,
    slurm: bool | Mapping[str, Any] = False,
    progress: bool = True,
    against: str | PathLike[str] | None = None,
    **settings: Any,
) -> "Run":
    """Measure kernels under each policy, store the run with its plots, and return it.

    `spec` is a TOML file or a dict, and `settings` override it, key by key:

    - axes, each one value or a list: `kernel`, `policy`, `cluster_size`, `blocks_per_sm`,
      `block_size`, `waves`, `grid`, `launch`, `l2`, `neighbour`, `sms`, and
      `params={"fma.iterations": [64, 512]}`;
    - `sizes`, the problem sizes as a list of dicts, a CSV's path or a DataFrame, and `where`;
    - `preset`, `baseline`, `replicates`, `extra_replicates`, `rounds`, `max_rounds`, `seed`,
      `threshold` and `timeout`.

    A `kernel` can be a dict that defines your own, and `target="file.py:make_fn"` measures the
    function that `make_fn` returns: see docs/your-kernel.md.

    `out` is the run's folder, by default a new one under results/. `device` is "all", or GPU
    indexes or UUIDs. `resume` finishes an interrupted run instead of starting one. `slurm` is True,
    or a dict of `partition`, `constraint`, `gpu_type` and `minutes`, to measure in Slurm jobs.

    `against` is a git ref or a folder with another version of the code. Both then take turns, and
    `compare(run)` says what has changed.

    A cell that fails is recorded in `Run.cells`, and raises nothing.
    """
    in_slurm = slurm not in (False, None)
    folder = None if out is None else values.path(out)
    if against is not None:
        _reject_combination("against", resume=resume, slurm=in_slurm or None)
        return pkgutil.resolve_name(SWEEP_AGAINST)(
            against, spec, settings, device, folder, progress
        )
    if resume is not None:
        others = {"spec": spec, "out": out, "device": device, "slurm": in_slurm or None}
        return resumed(values.path(resume), progress, {**others, **settings})

    request = make_request(spec, settings)
    if in_slurm:
        _reject_combination("slurm", device=device)
        from policybench.api.publish import published
        from policybench.measuring.slurm import submit

        return submit(request, slurm if isinstance(slurm, Mapping) else {}, folder, published)
    with on_standby(request.backend, SWEEP_WORKER_MODULE):
        from policybench.api import publish
        from policybench.measuring.runs import start
        from policybench.measuring.sweeping import Sweep

        with publish.plotter_on_standby():
            folder, runs = start(Sweep, request, device, folder, progress, publish.preload_plotting)
            return publish.published(runs, folder)


def resumed(path: Path, progress: bool, settings: dict[str, Any]) -> "Run":
    """Finish the run at `path`. The only setting allowed is a kernel that was defined in Python."""
    kernel = settings.pop("kernel") if _defines_kernel(settings.get("kernel")) else None
    _reject_combination("resume", **settings)
    from policybench.api.publish import published
    from policybench.measuring.runs import resume

    return published(resume(path, progress, partial(stored_request, kernel=kernel)), path)


def _defines_kernel(kernel: object) -> bool:
    return any(
        isinstance(each, Mapping) for each in (kernel if isinstance(kernel, list) else [kernel])
    )


def _reject_combination(mode: str, **others: Any) -> None:
    given = [key for key, value in others.items() if value is not None]
    if given:
        raise UsageError(f"{mode} cannot be used with {', '.join(given)}. Leave one of them out.")
