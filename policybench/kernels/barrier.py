"""Cluster barriers."""

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside
from policybench.kernels.workload import Binding, Geometry, Inputs
from policybench.plan.values import Parameter


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    values = seeds = inputs.words(geometry.clusters, geometry.cluster_size)
    previous = np.arange(geometry.cluster_size) - 1
    for _ in range(params["barriers"]):
        values = 3 * values[:, previous] + seeds
    out = inputs.output(values)
    return Binding((inputs.on_gpu(seeds), out.buffer, np.uint32(params["barriers"])), (out,))


WORKLOAD = BuiltIn(
    "barrier",
    "Cluster barriers, with one word passed across each",
    beside(__file__, "barrier"),
    bind,
    {"barriers": Parameter("barriers in a row", 32, 1, 100_000)},
)
