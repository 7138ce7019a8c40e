"""`tune` beside an exhaustive sweep of its candidates, and beside Kernel Tuner, on one GPU.

    python benchmarks/tuning.py OUT [KERNEL...] [--seeds N]

Each search is timed as a call from this process, with warm compile caches; so is the sweep, which
draws no plots here. Every pick is then timed again, with the sweep's best launches and the present
one, in five more processes. All of it takes about five minutes. `kernel-tuner` needs that package.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd

import policybench
from policybench.analysis.statistics.ratios import paired_ratio
from policybench.analysis.statistics.shrinkage import no_pools
from policybench.measuring.job import make_job, select_gpus
from policybench.measuring.request import make_request
from policybench.measuring.runs import start
from policybench.measuring.sweeping import Sweep
from policybench.model.axes import AXES, CELL_COLUMNS
from policybench.model.cells import Cell
from policybench.model.settings_text import settings_text

EXAMPLE = Path(__file__).parent.parent / "examples/06_softmax.toml"
PRESENT = {"cluster_size": 4, "block_size": 256, "grid": 66}
SPECS: dict[str, Any] = {
    "rmsnorm": {"kernel": "rmsnorm", "present": PRESENT},
    "gemv": {"kernel": "gemv", "present": PRESENT},
    "softmax": EXAMPLE,
}
# A user's kernel gets four times the rounds, so a sweep of all its candidates would take minutes.
NARROWER = {"softmax": {"block_size": [256, 512, 1024], "waves": 1}}
# Kernel Tuner sets no policy and no occupancy. It can have clusters through __cluster_dims__.
SHARED = {
    "cluster_size": [1, 2, 3, 4, 6, 8],
    "block_size": [128, 256, 512, 1024],
    "grid": [12, 14, 15, 16, 20, 22, 24, 28, 30, 32, 33, 39, 44, 48, 56, 60, 62, 66, 80, 88, 96],
}
UNROLL = [1, 4]
LAUNCH = list(CELL_COLUMNS)
_LEADERS = 8


def swept(spec: Any, launches: pd.DataFrame, out: Path, **settings: Any) -> policybench.Run:
    """An ordinary sweep of exactly those cells, which no list of axes could give."""
    request = make_request(spec, settings)
    job = make_job(request, select_gpus(request.backend.gpus(), None)[0])
    variants = {settings_text(cell.params): cell.params for cell in job.cells}
    rows = launches.drop_duplicates(LAUNCH).sort_values("params", kind="stable")
    cells = [
        Cell(index, row["kernel"], variants[row["params"]], _point(row))
        for index, row in enumerate(rows.to_dict("records"))
    ]

    class OfThoseCells(Sweep):
        @classmethod
        def for_gpus(cls, request: Any, gpus: Any) -> list[Any]:
            return [cls(request.backend, replace(job, cells=cells))]

    start(OfThoseCells, request, None, out, progress=False)
    return policybench.load(out)


def _point(row: dict[str, Any]) -> tuple[Any, ...]:
    given = ((axis, row[axis.column]) for axis in AXES)
    return tuple(None if pd.isna(value) else axis.parse("", value) for axis, value in given)


def timed_again(spec: Any, launches: Sequence[pd.DataFrame], out: Path) -> list[pd.DataFrame]:
    """For each table, the new samples of its rows. Their `series` is the row's position."""
    samples = swept(spec, pd.concat(launches), out, rounds=64, replicates=5).samples.astype(
        {"policy": str}
    )
    keys = [*LAUNCH, "policy"]
    return [
        samples.merge(rows[keys].reset_index(drop=True).reset_index(names="series"))
        for rows in launches
    ]


def means_us(samples: pd.DataFrame) -> pd.Series:
    return samples.groupby("series")["time_us"].mean()


def tuned(spec: Any, out: Path, seeds: int, **settings: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The pick of each seed, with its `seconds`, and the candidates."""
    picks = []
    for seed in range(seeds):
        began_s = time.perf_counter()
        run = policybench.tune(spec, seed=seed, out=out / str(seed), progress=False, **settings)
        picks.append(run.tuned.assign(seconds=time.perf_counter() - began_s))
    return pd.concat(picks, ignore_index=True), run.search


def against_a_sweep(name: str, out: Path, seeds: int) -> dict[str, object]:
    spec = SPECS[name]
    picks, search = tuned(spec, out, seeds, **NARROWER.get(name, {}))
    began_s = time.perf_counter()
    whole = swept(spec, search, out / "sweep").summary.dropna(subset="time_us")
    sweep_s = time.perf_counter() - began_s

    # The lowest of thousands is partly luck. So the best is the best of its leaders, timed again.
    leaders = whole.nsmallest(3 * _LEADERS, "time_us")
    ours, theirs, present = timed_again(
        spec, [picks, leaders, search.query("present")], out / "again"
    )
    behind = means_us(ours) / means_us(theirs).min()
    beside = pd.concat(present.assign(series=series) for series in picks.index)
    gain = paired_ratio(ours, beside, no_pools(picks.index))
    picks.assign(behind=behind).join(gain, rsuffix="_again").to_csv(out / "picks.csv")
    is_inside = picks["ratio"].between(gain["ratio_low"], gain["ratio_high"])
    overlaps = (picks["ratio_low"] <= gain["ratio_high"]) & (
        gain["ratio_low"] <= picks["ratio_high"]
    )
    return {
        "candidates": len(search),
        "that launch": int((search["outcome"] != "skipped").sum()),
        "within 2%": f"{(behind <= 1.02).sum()} of {seeds}",
        "worst pick": f"{behind.max():.3f}",
        "tune, s": f"{picks['seconds'].median():.1f}",
        "sweep, s": f"{sweep_s:.1f}",
        "share": f"{picks['seconds'].median() / sweep_s:.2f}",
        "reported": f"{picks['ratio'].median():.3f}",
        "inside": f"{is_inside.sum()} of {seeds}",
        "overlaps": f"{overlaps.sum()} of {seeds}",
        "largest error": f"{(picks['ratio'] / gain['ratio'] - 1).abs().max():.2%}",
    }


def against_kernel_tuner(out: Path) -> dict[str, object]:
    """Neither starts with a cached build. Kernel Tuner is spared the checking of results."""
    runner = Path(__file__).with_name("kernel_tuner_runner.py")
    space = json.dumps({**SHARED, "unroll": UNROLL})
    text = subprocess.check_output([sys.executable, runner, EXAMPLE.with_suffix(".cu"), space])
    other = json.loads(text.splitlines()[-1])
    with patch.dict(os.environ, POLICYBENCH_CACHE=str(out / "cache")):
        picks, search = tuned(EXAMPLE, out, 1, **SHARED, blocks_per_sm="max", policy="DEFAULT")
    same = (search[list(SHARED)] == pd.Series({key: other[key] for key in SHARED})).all(axis=1)
    pick = search[same & search["params"].str.endswith(f"unroll={other['unroll']}")]
    ours, theirs = timed_again(EXAMPLE, [picks, pick], out / "again")
    return {
        "candidates": len(search),
        "our pick, us": f"{means_us(ours).item():.2f}",
        "its pick, us": f"{means_us(theirs).item():.2f}",
        "tune, s": f"{picks['seconds'].item():.1f}",
        "Kernel Tuner, s": f"{other['seconds']:.1f}",
        "share": f"{picks['seconds'].item() / other['seconds']:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("kernels", nargs="*", default=[*SPECS, "kernel-tuner"])
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    for name in given.kernels:
        if name == "kernel-tuner":
            row = against_kernel_tuner(given.out / name)
        else:
            row = against_a_sweep(name, given.out / name, given.seeds)
        print(name, *(f"{key}: {value}" for key, value in row.items()), sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
