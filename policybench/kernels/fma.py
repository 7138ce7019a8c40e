"""Compute-bound work, the same in every block."""

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside
from policybench.kernels.fma_chains import FLOP_PER_ITERATION, chains
from policybench.kernels.workload import Binding, Geometry, Inputs
from policybench.plan.values import Parameter


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    iterations = params["iterations"]
    start, out, factors = chains(geometry, inputs, np.full(geometry.blocks, iterations))
    work = geometry.threads * iterations * FLOP_PER_ITERATION
    return Binding((start, out.buffer, *factors, np.uint32(iterations)), (out,), work)


WORKLOAD = BuiltIn(
    "fma",
    "Compute-bound: chains of fused multiply-adds",
    beside(__file__, "fma_loop"),
    bind,
    {"iterations": Parameter("steps of each chain", 2048, 1, 65_536)},
    unit="GFLOP/s",
)
