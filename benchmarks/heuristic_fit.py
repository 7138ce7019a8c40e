"""Fit heuristics to an eighth of the recorded sizes, and score them on the rest. Needs no GPU.

Usage: python benchmarks/heuristic_fit.py [DRAWS]

Each file has a library's kernel on an H100, as the mean of each half of the rounds.
"""

import sys
from pathlib import Path

import pandas as pd

import policybench

DATA = Path(__file__).parent.parent / "tests/data"
LAUNCH = ["cluster_size", "policy"]


def flashinfer(batch: int, context: int) -> dict:
    size = 8 if batch <= 32 else 4 if batch < 128 else 2 if batch < 256 else 1
    return {"cluster_size": size, "policy": "SPREAD"}


def quack(rows: int, columns: int) -> dict:
    return {"cluster_size": columns // 16384, "policy": "SPREAD"}


LIBRARIES = {
    "top-k": (["batch", "context"], flashinfer),
    "softmax": (["rows", "columns"], quack),
}


def score(name: str, seed: int) -> dict:
    sizes, shipped = LIBRARIES[name]
    samples = pd.read_parquet(DATA / f"h100-{name}.parquet")
    every = samples[sizes].drop_duplicates()
    fitted = every.sample(frac=1 / 8, random_state=seed)
    heuristic = policybench.fit_heuristic(samples.merge(fitted), sizes, present=shipped)

    rest = every.drop(fitted.index)
    times_us = samples.merge(rest).groupby([*sizes, *LAUNCH], observed=True)["time_us"].mean()

    def time_us(launcher) -> pd.Series:
        keys = [(*s.values(), *map(launcher(**s).get, LAUNCH)) for s in rest.to_dict("records")]
        return times_us[keys].droplevel(LAUNCH)

    ours, theirs = time_us(heuristic), time_us(shipped)
    return {
        "leaves": len(heuristic.leaves),
        "saves": 1 - (ours / theirs).mean(),
        "from the best": (ours / times_us.groupby(sizes).min()).mean() - 1,
        "over 3% slower": (ours / theirs > 1.03).mean(),
    }


if __name__ == "__main__":
    for library in LIBRARIES:
        draws = range(int(sys.argv[1]) if sys.argv[1:] else 10)
        scores = pd.DataFrame(score(library, seed) for seed in draws)
        print(library, scores.agg(["mean", "min", "max"]).round(4), sep="\n")
