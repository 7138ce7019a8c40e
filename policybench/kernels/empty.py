"""Launch overhead."""

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside
from policybench.kernels.workload import Binding, Geometry, Inputs


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    salt = inputs.words(1)[0]
    out = inputs.output(salt + np.arange(geometry.blocks, dtype=np.uint32) * geometry.cluster_size)
    return Binding((out.buffer, salt), (out,))


WORKLOAD = BuiltIn("empty", "Launch overhead: one store a block", beside(__file__, "empty"), bind)
