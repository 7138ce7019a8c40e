"""Uneven work: some blocks run several times as long as the rest."""

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside
from policybench.kernels.fma_chains import FLOP_PER_ITERATION, chains
from policybench.kernels.workload import Binding, Geometry, Inputs
from policybench.plan.values import Parameter

_GOLDEN = (5**0.5 - 1) / 2


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    # Which blocks are long is part of the work, so it is the same in every replicate. Steps of
    # the golden ratio scatter them with no period that could line up with a cluster size.
    is_long = np.arange(geometry.blocks) * _GOLDEN % 1 < params["long_percent"] / 100
    iterations = (params["iterations"] * np.where(is_long, params["factor"], 1)).astype(np.uint32)
    start, out, factors = chains(geometry, inputs, iterations)
    work = int(iterations.sum()) * geometry.block_size * FLOP_PER_ITERATION
    return Binding((start, out.buffer, *factors, inputs.on_gpu(iterations)), (out,), work)


WORKLOAD = BuiltIn(
    "skew",
    "Uneven work: a few blocks compute for longer",
    beside(__file__, "skew"),
    bind,
    {
        "iterations": Parameter("steps in a short block", 512, 1, 4096),
        "factor": Parameter("a long block's work over a short one's", 8, 1, 16),
        "long_percent": Parameter("share of the blocks that are long", 12, 0, 100),
    },
    unit="GFLOP/s",
)
