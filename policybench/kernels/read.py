"""Memory streaming: the grid shares out one buffer, larger than L2 by default."""

import numpy as np

from policybench.kernels.builtin import BuiltIn, Params, beside, require_whole_warps
from policybench.kernels.workload import Binding, Geometry, Inputs
from policybench.plan.values import Parameter

_WORDS_PER_THREAD = 16


def bind(params: Params, geometry: Geometry, inputs: Inputs) -> Binding:
    require_whole_warps(geometry)
    data = inputs.once("data", lambda: inputs.gpu_words(params["mib"] * 2**18))
    tile_words = geometry.block_size * _WORDS_PER_THREAD
    tiles = data.size // tile_words
    tiled = data[: tiles * tile_words].reshape(tiles, -1)
    tile_sums = inputs.once(tile_words, lambda: inputs.on_host(tiled.sum(1, dtype=np.uint32)))
    turns = np.pad(tile_sums, (0, -tiles % geometry.blocks)).reshape(-1, geometry.blocks)
    out = inputs.output(turns.sum(0, dtype=np.uint32))
    return Binding((data, np.uint32(tiles), out.buffer), (out,), tiles * tile_words * 4)


WORKLOAD = BuiltIn(
    "read",
    "Memory streaming: the grid sums one large buffer",
    beside(__file__, "read_sum"),
    bind,
    {"mib": Parameter("size of the buffer, in MiB", 128, 1, 16_384)},
    unit="GB/s",
)
