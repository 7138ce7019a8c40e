"""Latency of distributed shared memory. In a cluster of one, a block reads its own."""

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside
from policybench.kernels.workload import Binding, Geometry, Inputs
from policybench.plan.values import Parameter

_SLOTS = 1024


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    hops = np.arange(1, params["hops"] + 1, dtype=np.uint32)
    visited_by_stride = inputs.once(
        "visited", lambda: np.array([(hops * s % _SLOTS).sum() for s in range(_SLOTS)], np.uint32)
    )
    strides = inputs.words(geometry.clusters, geometry.cluster_size) % _SLOTS
    out = inputs.output(visited_by_stride[np.roll(strides, -1, axis=1)])
    return Binding((inputs.on_gpu(strides), out.buffer, np.uint32(hops.size)), (out,))


WORKLOAD = BuiltIn(
    "dsmem_latency",
    "Distributed shared memory: chase pointers in the next block",
    beside(__file__, "dsmem_latency"),
    bind,
    {"hops": Parameter("dependent loads", 128, 1, 100_000)},
)
