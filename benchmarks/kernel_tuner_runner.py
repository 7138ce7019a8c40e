"""Kernel Tuner's brute-force search of the softmax example. tuning.py runs this.

    python benchmarks/kernel_tuner_runner.py SOURCE.cu SPACE_JSON

Its last line is the pick and the seconds of the search, as JSON.
"""

import json
import sys
import time
from pathlib import Path

import kernel_tuner
import numpy as np

ROWS, COLUMNS = 96, 131_072


def main(source: Path, space: dict[str, list[int]]) -> None:
    began_s = time.perf_counter()
    # Its parameters become macros, so they must not be words of the source or its headers.
    names = {
        "cluster_size": "CLUSTER",
        "block_size": "block_size_x",
        "grid": "GRID",
        "unroll": "DEPTH",
    }
    code = source.read_text().replace("template <int UNROLL>", "constexpr int UNROLL = DEPTH;")
    code = code.replace("__global__ void", "__global__ void __cluster_dims__(CLUSTER, 1, 1)")
    x = np.random.default_rng(0).standard_normal((ROWS, COLUMNS), np.float32)
    results, _ = kernel_tuner.tune_kernel(
        "softmax",
        code,
        lambda given: given["GRID"] * given["CLUSTER"],
        [x, np.zeros_like(x), np.int32(ROWS), np.int32(COLUMNS // 4)],
        {names[name]: values for name, values in space.items()},
        grid_div_x=[],
        compiler_options=["-std=c++17"],
        lang="nvcuda",
        quiet=True,
    )
    best = min(results, key=lambda result: result["time"])
    pick = {name: best[macro] for name, macro in names.items()}
    print(json.dumps({**pick, "seconds": time.perf_counter() - began_s}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
