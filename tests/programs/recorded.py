"""A watched run from a list of launches, as if the library had logged them."""

import numpy as np

from policybench.model.launches import LaunchKey
from policybench.model.metadata import GpuInfo
from policybench.programs.intercept import log
from policybench.programs.kinds import Program
from policybench.programs.watch.from_logs import _store
from policybench.programs.watch.log_folder import Watch

GPU = GpuInfo(
    index=0,
    name="H200",
    uuid="0" * 32,
    compute_capability=(9, 0),
    sm_count=132,
    l2_bytes=1,
    shared_bytes_per_sm=1,
    cuda_version="13.0",
)
FIT = {"DEFAULT": 92, "SPREAD": 92, "LOAD_BALANCING": 96}


def softmax(blocks):
    return LaunchKey("softmax", (blocks // 4, 4, 1), (128, 1, 1), (1, 4, 1), 33032)


def dealt(sizes, rng):
    """Whether each launch gets the other policy. Each two launches of a size get both."""
    is_other = np.zeros(len(sizes), bool)
    for size in np.unique(sizes):
        own = np.flatnonzero(sizes == size)
        is_other[own] = (
            np.repeat(rng.integers(2, size=len(own)), 2)[: len(own)] + np.arange(len(own))
        ) % 2
    return is_other


def watched_launches(folder, sizes, is_other, times_us, key_of=softmax):
    distinct, number = np.unique(sizes, return_inverse=True)
    launches, traced = np.zeros(len(sizes), log.LAUNCH), np.zeros(len(sizes), log.TRACED)
    launches["subject"] = traced["kernel"] = number + 1
    launches["is_traced"], launches["side"], traced["policy"] = True, is_other, 1 + is_other
    traced["end_ns"] = np.cumsum(1000.0 * np.asarray(times_us, float) + 1000)
    traced["start_ns"] = traced["end_ns"] - 1000.0 * np.asarray(times_us, float)
    traced["correlation"] = np.arange(len(sizes))
    where = {at: (0, key_of(int(size))) for at, size in enumerate(distinct, 1)}
    sites = dict.fromkeys(where.values(), log.Site(0, 80, 3, "SPREAD", FIT, "LOAD_BALANCING", ""))
    logs = [[log.Log(launches, traced, {0: GPU}, sites, where, where)]]
    method = {"seed": 1, "threshold": 0.02}
    watch = Watch("2026-01-01T00:00:00+00:00", Program(("quack",), {}, (0,)), method, (), {}, None)
    return _store(folder, watch, logs)[""]
