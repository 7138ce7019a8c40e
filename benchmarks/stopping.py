"""Replay the stopping rule on a long sweep, or hold a real sweep against one. Needs no GPU.

    python benchmarks/stopping.py LONG            # a run's folder, or a Parquet file of samples
    python benchmarks/stopping.py LONG SWEEP...

A long sweep is `sweep --l2 flushed --replicates 8 --rounds 64`. A replay draws each process's
rounds from one of its processes.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import policybench
from policybench.measuring import stopping
from policybench.measuring.request import make_request
from policybench.measuring.rounds import endless_orders, time_rounds

CELL = ["kernel", "cluster_size", "blocks_per_sm", "waves"]
FLUSH_US = 30


class Replay:
    expects_a_tie = False

    def __init__(self, times_us: np.ndarray, rng: np.random.Generator) -> None:
        self.rounds = iter(times_us[np.resize(rng.permutation(len(times_us)), 1024)].tolist())

    def time_in_place(self, rounds: list) -> None:
        return None

    def time(self, rounds: list[list[int]]) -> list[list[float]]:
        return [[row[arm] for arm in order] for order, row in zip(rounds, self.rounds)]  # noqa: B905


def replayed(long: pd.DataFrame, seed: int) -> pd.DataFrame:
    spec, rng = make_request({"seed": seed}, {}).spec, np.random.default_rng(seed)
    t, names = stopping.half_width_in_errors(spec.replicates), np.array([*spec.arms])
    table = long.pivot_table("time_us", [*CELL, "replicate", "round"], "policy", observed=True)
    cells, parts = table[names].dropna().groupby(CELL, observed=True), []
    for number, (cell, rows) in enumerate(cells):
        arms, seen = stopping.arm_count(spec, number, len(cells)), None
        processes = [each.to_numpy() for _, each in rows.groupby("replicate")]
        for replicate, process in enumerate(rng.permutation(len(processes))[: spec.replicates]):
            rule = stopping.stopping_rule(spec, t, replicate, seen, arms)
            trial, orders = Replay(processes[process], rng), endless_orders(arms, [replicate])
            rounds = time_rounds(trial, range(arms), orders, rule)
            moments = stopping.moments(spec, rounds.orders, rounds.times_us)
            seen = moments if seen is None else seen + moments
            for at, (order, times) in enumerate(zip(rounds.orders, rounds.times_us, strict=True)):
                pairs = zip(order, times, strict=True)
                parts += [(*cell, names[arm], replicate, at, time_us) for arm, time_us in pairs]
    return pd.DataFrame(parts, columns=[*CELL, "policy", "replicate", "round", "time_us"])


def score(samples: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    both = policybench.verdicts(samples).merge(truth, on=[*CELL, "policy"], suffixes=("", "_long"))
    both = both[both["policy"] != "CONTROL"]
    clear = both["verdict"] != "unclear"
    # The long sweep has an error of its own, so only its clear verdicts can contradict.
    wrong = clear & (both["verdict_long"] != "unclear") & (both["verdict"] != both["verdict_long"])
    limit_us = (0.02 * both["time_us_long"]).clip(lower=0.3)
    return {
        "rounds_s": (samples["time_us"] + FLUSH_US).sum() / 1e6,
        "clear": clear.mean(),
        "wrong": wrong.sum(),
        "verdicts": len(both),
        "cover": both["ratio_long"].between(both["ratio_low"], both["ratio_high"]).mean(),
        "means agree": ((both["time_us"] - both["time_us_long"]).abs() <= limit_us).mean(),
    }


def samples_of(path: str) -> pd.DataFrame:
    samples = pd.read_parquet(path) if Path(path).is_file() else policybench.load(path).samples
    columns = [*CELL, "policy", "replicate", "round", "time_us"]
    return samples[columns].astype({"policy": str, "kernel": str})


if __name__ == "__main__":
    long, *sweeps = map(samples_of, sys.argv[1:])
    truth = policybench.verdicts(long)
    sweeps = sweeps or [replayed(long, seed) for seed in range(2)]
    print(pd.DataFrame(score(each, truth) for each in sweeps).round(4))
