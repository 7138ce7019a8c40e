"""RMSNorm over rows too long for one block, with the sum of squares reduced across the cluster."""

import math

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside, require_whole_warps
from policybench.kernels.workload import Binding, Geometry, Inputs, Output
from policybench.plan.values import Parameter

_MOST_KEPT = 1536  # vectors of 16 bytes: what still lets eight blocks share an SM


def shared_bytes(params: Params, cluster_size: int, block_size: int) -> int:
    return 16 * min(_MOST_KEPT, math.ceil(params["row_kib"] * 64 / cluster_size))


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    require_whole_warps(geometry)
    rows, vectors = params["rows"], params["row_kib"] * 64
    # Rows differ in scale, so that using another row's sum shows.
    x = inputs.once(
        "x", lambda: inputs.gpu_floats(rows, 4 * vectors) * (inputs.gpu_floats(rows, 1) + 1)
    )
    weight = inputs.once("weight", lambda: inputs.gpu_floats(4 * vectors))

    def reference() -> Output:
        mean_square = inputs.row_products(x, x)[:, None] / x.shape[1]
        scale = inputs.on_gpu((1 / np.sqrt(mean_square + 1e-6)).astype(np.float32))
        return inputs.output(x * scale * weight, rtol=1e-5)

    out = inputs.once("out", reference)
    kept = shared_bytes(params, geometry.cluster_size, geometry.block_size) // 16
    sizes = np.array([rows, vectors, kept], np.uint32)
    return Binding((x, weight, out.buffer, *sizes), (out,), 2 * x.nbytes)


WORKLOAD = BuiltIn(
    "rmsnorm",
    "RMSNorm of long float32 rows, reduced across the cluster",
    beside(__file__, "rmsnorm"),
    bind,
    {
        "rows": Parameter("rows", 1024, 1, 32_768),
        "row_kib": Parameter("length of a row, in KiB", 64, 1, 1024),
    },
    unit="GB/s",
    shared_bytes=shared_bytes,
)
