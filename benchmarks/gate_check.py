"""Does the gate pass what has not changed, and fail what has?

    python benchmarks/gate_check.py OUT

Sweeps one spec six times, then twice more with the first example's kernel given 10% more work.
Each run is compared with the first.
"""

import sys
import tomllib
from pathlib import Path

import policybench

EXAMPLE = Path(__file__).parent.parent / "examples/01_row_sum.toml"
SHAPES = {"cluster_size": [2, 4, 8], "blocks_per_sm": [2, 4], "waves": 1}


def sweep(out: Path, work: float) -> policybench.Run:
    kernel = tomllib.loads(EXAMPLE.read_text())["kernel"]
    kernel["source"] = str(EXAMPLE.with_name(kernel["source"]))
    # Not through a parameter: that would make other cells, instead of slower ones.
    columns = f"floor(columns * {work})"
    kernel["args"]["matrix"]["shape"] = ["rows", columns]
    kernel["args"]["columns"]["value"] = columns
    kernels = [kernel, "empty", "fma", "skew"]
    return policybench.sweep(SHAPES, kernel=kernels, out=out, progress=False)


def main(folder: Path) -> None:
    first = sweep(folder / "0", 1)
    for number, work in enumerate([1, 1, 1, 1, 1, 1.1, 1.1], start=1):
        result = policybench.compare(first, sweep(folder / str(number), work))
        regressed = set(result.loc[result["status"] == "regressed", "kernel"])
        print(f"work x{work}: {result.outcome().headline}", *regressed, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
