"""policybench beside NVBench, Triton's do_bench and cupyx.profiler.benchmark, on one GPU.

    python benchmarks/peers.py OUT

Each harness gets a process of its own, which is timed from outside. All start with warm compile
caches, except for the first sweep. It needs cuda-bench, Triton and PyTorch, and takes about six
minutes. Given a finished OUT it only prints the tables, which needs no GPU.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import policybench
from policybench.model.axes import CELL_COLUMNS

RUNNERS = Path(__file__).with_name("peer_runners.py")
STATE = [*(axis for axis in CELL_COLUMNS if axis not in ("l2", "grid")), "policy"]
PHASES = ["timing_s", "elapsed_s"]
# The slowest peers would take from minutes to hours for all the cells.
SOME = {"cluster_size": [2, 4, 8], "blocks_per_sm": 2, "waves": 1}
ONE = {**SOME, "kernel": "read", "cluster_size": 4}


@dataclass(frozen=True)
class Result:
    wall_s: float
    states: pd.DataFrame
    """For each cell and policy: `time_us`, `samples`, and the seconds of each of PHASES."""
    run: policybench.Run | None = None


def wall_s(record: Path, *arguments: object) -> float:
    """How long Python took with those arguments."""
    if not record.exists():
        began_s = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=sys.stderr)
        record.write_text(f"{time.perf_counter() - began_s:.2f}\n")
    return float(record.read_text())


def ours(out: Path, *flags: str) -> Result:
    seconds = wall_s(
        out.with_suffix(".seconds"), "-m", "policybench", "sweep", "--out", out, *flags
    )
    run = policybench.load(out)
    counts = run.samples.groupby(["cell", "policy"]).size().rename("samples")
    loops = run.conditions.groupby("cell")[PHASES].sum() / len(run.meta["arms"])
    states = run.summary.join(counts, ["cell", "policy"], "inner").join(loops, "cell")
    return Result(seconds, states, run)


def theirs(out: Path, spec: dict[str, object]) -> Result:
    table = out.with_suffix(".json")
    seconds = wall_s(out.with_suffix(".seconds"), RUNNERS, out.name, json.dumps(spec), table)
    return Result(seconds, pd.DataFrame(json.loads(table.read_text())))


def paired(a: Result, b: Result) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The states that both measured."""
    left, right = (side.states.set_index(STATE) for side in (a, b))
    return left.align(right, "inner", axis=0)


def agreement(a: Result, b: Result) -> float:
    """The share of states in which a's mean is within 2% or 0.3 us of b's."""
    first, second = (side["time_us"] for side in paired(a, b))
    return ((first - second).abs() <= (0.02 * second).clip(lower=0.3)).mean()


def per_sample_us(states: pd.DataFrame, phase: str = "timing_s") -> float:
    return 1e6 * states[phase].sum() / states["samples"].sum()


def busy_share(run: policybench.Run, phase: str) -> float:
    """Of that phase of the cells that take 20 us or more, the share inside their samples."""
    times_us = run.samples.groupby("cell")["time_us"].agg(["mean", "sum"]).query("mean >= 20")
    return (
        times_us["sum"].sum()
        / 1e6
        / run.conditions.groupby("cell")[phase].sum()[times_us.index].sum()
    )


def over(mine: float, other: float, unit: str) -> str:
    return f"{mine / other:.2f} ({mine:.0f} {unit} against {other:.0f} {unit})"


def figures(results: dict[str, Result], help_s: float) -> list[tuple[str, str]]:
    warm, cold, entropy = (results[name] for name in ("warm", "flushed", "nvbench-entropy"))
    sweeps = warm, cold, results["quick"]
    mine, fixed = paired(cold, results["nvbench-64"])
    short = fixed["time_us"] < 30
    loop, whole = ([per_sample_us(s[short], phase) for s in (mine, fixed)] for phase in PHASES)
    clear = [(each.run.verdicts["verdict"] != "unclear").mean() for each in sweeps]
    control = pd.concat([each.run.control for each in sweeps])["verdict"]
    in_loop, in_cell = (busy_share(warm.run, phase) for phase in PHASES)
    overall = warm.run.samples["time_us"].sum() / 1e6 / warm.run.meta["measuring_s"]
    return [
        (
            "whole process, cold L2, over NVBench's with the entropy criterion",
            over(cold.wall_s, entropy.wall_s, "s"),
        ),
        (
            "the same, over NVBench's with 64 samples",
            over(cold.wall_s, results["nvbench-64"].wall_s, "s"),
        ),
        (
            "wall time per sample, cold L2, under 30 us, over NVBench's with 64 samples",
            over(*loop, "us"),
        ),
        ("the same, with each state's set-up", over(*whole, "us")),
        ("GPU in timed kernels of 20 us or more, warm L2: of the rounds", f"{in_loop:.0%}"),
        ("the same, with each cell's set-up, checks and traces", f"{in_cell:.0%}"),
        ("the same, all kernels, with the workers' start-up too", f"{overall:.0%}"),
        ("means within 2% or 0.3 us of NVBench's, cold L2", f"{agreement(cold, entropy):.1%}"),
        (
            "verdicts that are not unclear: warm L2, cold L2, quick",
            "{:.1%}, {:.1%}, {:.1%}".format(*clear),
        ),
        (
            "control arms called faster or slower",
            f"{control.isin(['faster', 'slower']).sum()} of {len(control):,}",
        ),
        ("sweep --preset quick", f"{results['quick'].wall_s:.1f} s"),
        ("--help", f"{help_s:.2f} s"),
    ]


def parts_s(result: Result) -> dict[str, float]:
    """A sweep's wall time, from the inside out."""
    run = result.run
    kernels_s = run.samples["time_us"].sum() / 1e6
    within_s = {
        "the timed kernels": kernels_s,
        "flushing, and launching": run.conditions["timing_s"].sum(),
        "each cell's set-up, checks and traces": run.conditions["elapsed_s"].sum(),
        "starting and ending workers, and writing the tables": run.meta["measuring_s"],
        "imports, summary and plots": result.wall_s,
    }
    return pd.Series(within_s).diff().fillna(kernels_s).to_dict()


def harness_row(name: str, result: Result, reference: Result | None) -> str:
    states = result.states
    figures = (
        name,
        f"{len(states):,}",
        f"{result.wall_s:.0f}",
        f"{1000 * result.wall_s / len(states):,.0f}",
        f"{states['samples'].mean():,.0f}",
        f"{per_sample_us(states):,.0f}",
        f"{agreement(result, reference):.1%}" if reference else "",
    )
    return f"| {' | '.join(figures)} |"


def measure_all(out: Path) -> dict[str, Result]:
    return {
        "warm": ours(out / "warm"),
        "flushed": ours(out / "flushed", "--l2", "flushed"),
        "quick": ours(out / "quick", "--preset", "quick"),
        "nvbench-entropy": theirs(out / "nvbench-entropy", {}),
        "nvbench-64": theirs(out / "nvbench-64", {}),
        "nvbench-defaults": theirs(out / "nvbench-defaults", ONE),
        "do_bench": theirs(out / "do_bench", SOME),
        "cupyx": theirs(out / "cupyx", SOME),
    }


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()) and not (out / "help.seconds").exists():
        sys.exit(f"{out} holds something other than a finished comparison. Give a new folder.")
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(POLICYBENCH_CACHE=f"{cache}/ours", CUPY_CACHE_DIR=f"{cache}/cupy")
        results = measure_all(out)
    help_s = wall_s(out / "help.seconds", "-m", "policybench", "--help")

    print(results["warm"].run.meta["gpu"]["name"], "\n\n| measure | result |\n|---|---|")
    for measure, result in figures(results, help_s):
        print(f"| {measure} | {result} |")
    print("\n| harness | states | wall, s | ms a state | samples a state | us a sample | agrees |")
    print("|---" * 7 + "|")
    # cupyx leaves L2 warm, so it is held against the warm sweep. The others flush it.
    references = dict.fromkeys(["warm", "quick", "nvbench-entropy"]) | {"cupyx": results["warm"]}
    for name, result in results.items():
        print(harness_row(name, result, references.get(name, results["nvbench-entropy"])))
    print("\n| part of the cold-L2 sweep | s |\n|---|---|")
    for part, seconds in parts_s(results["flushed"]).items():
        print(f"| {part} | {seconds:.1f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
