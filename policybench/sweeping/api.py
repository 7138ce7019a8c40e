"""`policybench.sweep`."""

from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.run import Run, StrPath
from policybench.sweeping import local
from policybench.sweeping.request import SpecSource, make_request


def sweep(
    spec: SpecSource = None,
    *,
    out: StrPath | None = None,
    device: object = None,
    resume: StrPath | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Measure kernels under each policy, store the run with its plots, and return it.

    `spec` is a TOML file or a dict, and `settings` override it, key by key:

    - axes, each one value or a list: `kernel`, `policy`, `cluster_size`, `blocks_per_sm`,
      `block_size`, `waves`, `grid`, `launch`, `l2`, and `params={"fma.iterations": [64, 512]}`;
    - `preset`, `baseline`, `replicates`, `rounds`, `seed`, `threshold` and `timeout`.

    `out` is the run's folder, by default a new one under results/. `device` is "all", or GPU
    indexes or UUIDs. `resume` finishes an interrupted run instead of starting one.

    A cell that fails is recorded in `Run.cells`, and raises nothing.
    """
    if resume is None:
        folder = None if out is None else Path(out).expanduser()
        return local.start(make_request(spec, settings), device, folder, progress)
    others = {"spec": spec, "out": out, "device": device, **settings}
    if given := [key for key, value in others.items() if value is not None]:
        raise UsageError(
            f"resume goes on with the run's own settings. Leave out: {', '.join(given)}."
        )
    return local.resume(Path(resume).expanduser(), progress)
