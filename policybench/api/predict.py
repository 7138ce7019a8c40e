"""`policybench.predict`."""

import itertools
import logging
from functools import partial
from math import prod

import pandas as pd

from policybench.analysis.capacity import capacity
from policybench.api.run import Run, StrPath, parts_of
from policybench.errors import NoGpuError, UsageError
from policybench.gpu.interface import Backend
from policybench.measuring import request
from policybench.measuring.job import select_gpus
from policybench.model import values
from policybench.model.axes import BY_COLUMN
from policybench.model.metadata import GpuInfo
from policybench.model.policies import Topology
from policybench.model.spec import MAX_CELLS
from policybench.store.files import read_meta
from policybench.store.reader import find_runs
from policybench.workers.standby import call_in_worker

log = logging.getLogger("policybench")


def predict(
    sm_groups: object = None,
    cluster_size: object = None,
    blocks_per_sm: object = None,
    blocks: object = None,
    *,
    run: Run | StrPath | None = None,
    neighbour: object = None,
    neighbor: object = None,
    sms: object = None,
) -> pd.DataFrame:
    """How a launch fits on a GPU under each policy, without running it.

    The GPU is given by the sizes of its `sm_groups`, or by a `run` measured on it; with neither,
    the local one is asked. `cluster_size`, `blocks_per_sm` and `blocks` are each a value or a
    list. `blocks` is the grid, rounded up to whole clusters; by default it is SMs x blocks per SM.
    `neighbour` (or `neighbor`) and `sms` are as for `sweep`.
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
    given = values.table(
        "key", {"neighbour": neighbour, "neighbor": neighbor, "sms": sms}, BY_COLUMN
    )
    conditions = [
        values.axis(axis.name, given.get(axis.name, axis.default), axis.parse)
        for axis in (BY_COLUMN["neighbour"], BY_COLUMN["sms"])
    ]
    if prod(map(len, (sizes, occupancies, grids, *conditions))) > MAX_CELLS:
        raise UsageError(f"That is more than {MAX_CELLS:,} launches. List fewer values.")
    return capacity(
        _topology(sm_groups, run), list(dict.fromkeys(sizes)), occupancies, grids, *conditions
    )


def _topology(sm_groups: object, run: Run | StrPath | None) -> Topology:
    if sm_groups is not None:
        if run is not None:
            raise UsageError("Give sm_groups or run, not both.")
        sizes = values.listed("sm_groups", sm_groups, partial(values.integer, low=1, high=1024))
        return _with_hopper_defaults(sizes, "SM groups alone do not say")
    if run is not None:
        return _stored_topology(run)
    try:
        (gpu,) = select_gpus(request.BACKEND.gpus(), None)
    except NoGpuError:
        raise NoGpuError(
            "There is no usable GPU to ask for its SM groups (see `doctor`). "
            "Give --sm-groups 18,18,16,..., or --run results/reference/h100."
        ) from None
    return call_in_worker(request.BACKEND, partial(_measured_topology, gpu))


def _measured_topology(gpu: GpuInfo, backend: Backend) -> Topology:
    return backend.open(gpu, (0,)).topology()


def _stored_topology(run: Run | StrPath) -> Topology:
    if isinstance(run, Run):
        metas = [part.meta for part in parts_of(run)]
    else:
        metas = [read_meta(folder) for folder in find_runs(values.path(run))]
    if len({meta.sm_groups for meta in metas}) > 1:
        raise UsageError("Those runs' GPUs have different SM groups. Give one run.")
    if not metas[0].sm_groups:
        raise UsageError(
            "That run has no SM groups. Give a finished run of sweep, measure or tune."
        )
    for meta in metas:
        if meta.most_blocks_per_sm:
            return Topology(meta.sm_ids, meta.most_blocks_per_sm, bool(meta.default_spreads))
    return _with_hopper_defaults(list(metas[0].sm_groups), "That run did not record")


def _with_hopper_defaults(sizes: list[int], why: str) -> Topology:
    ids = itertools.count()
    topology = Topology([[next(ids) for _ in range(size)] for size in sizes])
    log.warning(
        "%s how many blocks an SM holds, or how DEFAULT places them. Assuming Hopper's values: "
        "an SM holds %d blocks of a cluster launch, and DEFAULT behaves like SPREAD.",
        why,
        topology.most_blocks_per_sm,
    )
    return topology
