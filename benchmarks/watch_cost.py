"""What `watch` and `apply` cost a program, and whether `watch` agrees with `sweep`.

Run: python benchmarks/watch_cost.py [LAUNCHES]. It needs nvcc.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import quantile_test

import policybench
from policybench.measuring.in_process import job_in_process
from policybench.measuring.request import make_request
from policybench.model.launches import LaunchKey
from policybench.model.policy_table import table_text
from policybench.model.rule import Rule
from policybench.programs.apply import export

CELLS = {
    "kernel": ["fma", "read", "skew", "rmsnorm", "gemv"],
    "cluster_size": [2, 4, 8, 16],
    "blocks_per_sm": 2,
    "waves": 1,
    "baseline": "SPREAD",
    "seed": 1,
}
RULES = 1000
TURNS = 30  # processes differ by about as much as `apply` adds
COMMAND = (sys.executable, "-m", "policybench")


def loop(*command: object) -> list[float]:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=True)
    return [*map(float, done.stdout.split())]


def added(times_us: list[float], plain_us: list[float]) -> str:
    """The median of the differences between two lists of processes, with its 95% interval."""
    differences = np.subtract(times_us, plain_us)
    low, high = quantile_test(differences).confidence_interval()
    return f"{np.median(differences):.2f} us ({low:.2f} to {high:.2f})"


def cost(folder: Path, gpu: str, launches: int) -> None:
    program, table = folder / "loop", folder / "table.toml"
    source = Path(__file__).with_name("launch_loop.cu")
    subprocess.run(["nvcc", "-O2", "-arch=native", source, "-o", program], check=True)
    prefixes: list[list[str]] = [[]]
    for symbol in ("nothing", "another"):
        grids = range(2 * RULES, 0, -2)  # the one that is launched comes last
        keys = [LaunchKey(symbol, (blocks, 1, 1), (32, 1, 1), (2, 1, 1), 0) for blocks in grids]
        table.write_text(table_text(Rule(gpu, key, "LOAD_BALANCING") for key in keys))
        prefixes.append(["env", *export(table, folder / symbol)])
    turns = [[loop(*prefix, program, 40_000) for prefix in prefixes] for _ in range(TURNS)]
    plain, applied, passed = ([us for us, _ in side] for side in zip(*turns, strict=True))
    plain_us = statistics.median(plain)
    watch_us, memory = loop(*COMMAND, "watch", "--out", folder / "long", "--", program, launches)
    (count,) = policybench.load(folder / "long").kernels["count"]
    print(f"Host time of a launch: {plain_us:.2f} us")
    print(f"Added by apply to a launch that it changes: {added(applied, plain)}")
    print(f"Added by apply to a launch that it leaves alone: {added(passed, plain)}")
    print(f"Added by watch: {watch_us - plain_us:.2f} us")
    print(f"Memory added by watch: {memory - turns[0][0][1]:.0f} MB, over {count:,} launches")


def launch_cells() -> None:
    """The program that is watched: each cell alone, under SPREAD."""
    with job_in_process(make_request(CELLS, {}), None) as (job, device):
        for cell in job.cells:
            launch = job.stage(device, cell).launches["SPREAD"]
            for _ in range(400):
                launch()
            device.bench.stream.sync()


def agreement(folder: Path) -> str:
    swept = policybench.sweep(CELLS, replicates=3, out=folder / "swept", progress=False)
    watched = policybench.watch([sys.executable, __file__, "cells"], out=folder / "watched")
    sides = [
        run.verdicts.query("policy == 'LOAD_BALANCING'").merge(run.cells[["cell", "symbol"]])
        for run in (swept, watched)
    ]
    both = sides[0].query("baseline_us >= 20").merge(sides[1], on=["symbol", "cluster_size"])
    both["apart"] = (both["ratio_x"] - both["ratio_y"]).abs()
    shown = ["kernel_x", "cluster_size", "baseline_us_x", "baseline_us_y", "ratio_x", "ratio_y"]
    print(both[shown].round(3).to_string(header=False, index=False))
    print(f"Ratios within 0.03 of the sweep's: {(both['apart'] <= 0.03).sum()} of {len(both)}")
    print(f"Furthest apart: {both['apart'].max():.3f}")
    return swept.meta["gpu"]["name"]


if __name__ == "__main__":
    if sys.argv[1:] == ["cells"]:
        launch_cells()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            print(name := agreement(Path(scratch)))
            cost(Path(scratch), name, int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
