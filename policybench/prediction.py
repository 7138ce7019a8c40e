"""`policybench.predict`."""

from functools import partial
from math import prod
from pathlib import Path

import pandas as pd

from policybench.analysis.capacity import capacity
from policybench.engine.devices import select_gpus
from policybench.engine.errand import in_a_worker, sm_groups_of
from policybench.errors import NoGpuError, UsageError
from policybench.plan import values
from policybench.plan.spec import MAX_CELLS
from policybench.run import Run, StrPath
from policybench.store.files import read_meta
from policybench.store.reader import find_runs
from policybench.sweeping import request


def predict(
    sm_groups: object = None,
    cluster_size: object = None,
    blocks_per_sm: object = None,
    blocks: object = None,
    *,
    run: Run | StrPath | None = None,
) -> pd.DataFrame:
    """How a launch fits on a GPU under each policy, without running it.

    The GPU is given by the sizes of its `sm_groups`, or by a `run` measured on it; with neither,
    the local one is asked. `cluster_size`, `blocks_per_sm` and `blocks` are each a value or a
    list. `blocks` is the grid, rounded up to whole clusters; by default it is SMs x blocks per SM.
    """
    if cluster_size is None or blocks_per_sm is None:
        raise UsageError("predict needs cluster_size (1 to 16) and blocks_per_sm (1 to 32).")
    sizes = [
        prod(shape) for shape in values.axis("cluster_size", cluster_size, values.cluster_shape)
    ]
    occupancies = values.axis(
        "blocks_per_sm", blocks_per_sm, partial(values.integer, low=1, high=32)
    )
    grid = partial(values.integer, low=1, high=2**40)
    grids = (None,) if blocks is None else values.axis("blocks", blocks, grid)
    if len(sizes) * len(occupancies) * len(grids) > MAX_CELLS:
        raise UsageError(f"That is more than {MAX_CELLS:,} launches. List fewer values.")
    return capacity(_groups(sm_groups, run), list(dict.fromkeys(sizes)), occupancies, grids)


def _groups(sm_groups: object, run: Run | StrPath | None) -> list[int]:
    if sm_groups is not None:
        if run is not None:
            raise UsageError("Give sm_groups or run, not both.")
        return values.listed("sm_groups", sm_groups, partial(values.integer, low=1, high=1024))
    if run is not None:
        return _stored_groups(run)
    try:
        (gpu,) = select_gpus(request.BACKEND.gpus(), None)
    except NoGpuError:
        raise NoGpuError(
            "There is no usable GPU to ask for its SM groups (see `doctor`). "
            "Give --sm-groups 18,18,16,..., or --run results/reference/h100."
        ) from None
    return [len(group) for group in in_a_worker(request.BACKEND, partial(sm_groups_of, gpu))]


def _stored_groups(run: Run | StrPath) -> list[int]:
    if isinstance(run, Run):
        metas = [part.meta for part in run.runs]
    else:
        metas = [read_meta(folder) for folder in find_runs(Path(run).expanduser())]
    found = {tuple(meta.get("sm_groups", ())) for meta in metas}
    if len(found) > 1:
        raise UsageError("Those runs' GPUs have different SM groups. Give one run.")
    if not (groups := found.pop()):
        raise UsageError(
            "That run ended before it found its SM groups. Resume it, or give another."
        )
    return list(groups)
