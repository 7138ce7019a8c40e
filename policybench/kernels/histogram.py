"""A histogram whose bins are spread over the shared memory of the cluster."""

import math
from dataclasses import replace

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside
from policybench.kernels.workload import Binding, Geometry, Inputs
from policybench.plan.values import Parameter


def shared_bytes(params: Params, cluster_size: int, block_size: int) -> int:
    return 4 * math.ceil(params["bins"] / cluster_size)


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    bins = params["bins"]
    host = inputs.once("host", lambda: inputs.words(params["mib"] * 2**18) % bins)
    values = inputs.once("gpu", lambda: inputs.xp.asarray(host))
    counts = inputs.once("counts", lambda: np.bincount(host, minlength=bins).astype(np.uint32))
    out = replace(inputs.output(counts), start=inputs.xp.zeros(bins, np.uint32))
    owned = shared_bytes(params, geometry.cluster_size, geometry.block_size) // 4
    args = (values, np.uint32(host.size // 4), out.buffer, np.uint32(bins), np.uint32(owned))
    return Binding(args, (out,), host.nbytes)


WORKLOAD = BuiltIn(
    "histogram",
    "A histogram with its bins spread over the cluster's shared memory",
    beside(__file__, "histogram"),
    bind,
    {
        "mib": Parameter("size of the 32-bit values, in MiB", 16, 1, 4096),
        "bins": Parameter("bins", 16_384, 32, 65_536),
    },
    unit="GB/s",
    shared_bytes=shared_bytes,
)
