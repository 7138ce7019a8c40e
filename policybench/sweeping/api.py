"""`policybench.sweep`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.run import Run, StrPath
from policybench.sweeping import local
from policybench.sweeping.request import SpecSource, make_request
from policybench.sweeping.slurm import submit


def sweep(
    spec: SpecSource = None,
    *,
    out: StrPath | None = None,
    device: object = None,
    resume: StrPath | None = None,
    slurm: bool | Mapping[str, Any] = False,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Measure kernels under each policy, store the run with its plots, and return it.

    `spec` is a TOML file or a dict, and `settings` override it, key by key:

    - axes, each one value or a list: `kernel`, `policy`, `cluster_size`, `blocks_per_sm`,
      `block_size`, `waves`, `grid`, `launch`, `l2`, and `params={"fma.iterations": [64, 512]}`;
    - `preset`, `baseline`, `replicates`, `rounds`, `seed`, `threshold` and `timeout`.

    `out` is the run's folder, by default a new one under results/. `device` is "all", or GPU
    indexes or UUIDs. `resume` finishes an interrupted run instead of starting one. `slurm` is True,
    or a dict of `partition`, `constraint`, `gpu_type` and `minutes`, to measure in Slurm jobs.

    A cell that fails is recorded in `Run.cells`, and raises nothing.
    """
    in_slurm = slurm not in (False, None)
    if resume is not None:
        _refuse("resume", spec=spec, out=out, device=device, slurm=in_slurm or None, **settings)
        return local.resume(Path(resume).expanduser(), progress)
    request = make_request(spec, settings)
    folder = None if out is None else Path(out).expanduser()
    if in_slurm:
        _refuse("slurm", device=device)
        return submit(request, slurm if isinstance(slurm, Mapping) else {}, folder)
    return local.start(request, device, folder, progress)


def _refuse(mode: str, **others: Any) -> None:
    if given := [key for key, value in others.items() if value is not None]:
        raise UsageError(f"{mode} does not go with {', '.join(given)}. Leave one of them out.")
