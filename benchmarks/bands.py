"""Whether a table that one seed of a program's traffic gave holds for another seed.

Run: python benchmarks/bands.py 'COMMAND {seed}'. The program's batches should vary.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import pandas as pd

import policybench
from policybench.api.run import parts_of
from policybench.model.rule import rule_for
from policybench.programs.watch.judge import WatchedResults


def is_changed(cells: pd.DataFrame, by: WatchedResults) -> pd.Series:
    return cells["key"].map(lambda key: bool(rule_for(by.policy_table, by.meta.gpu.name, key)))


def judged(maker: WatchedResults, judge: WatchedResults) -> dict[str, object]:
    """`maker`'s table, by the launches and the times of `judge`'s run."""
    cells = judge.along_grids
    theirs, own = is_changed(cells, maker), is_changed(cells, judge)
    saved_us = -(cells["change_us"] * cells["launches"])[theirs].sum()
    either = cells["launches"][theirs | own].sum()
    return {
        "rules": len(maker.policy_table),
        "claimed": f"{maker.saving.share:.2%}",
        "saves in the other": f"{saved_us / judge.meta.program.work_us:.2%}",
        "changed by both": f"{cells['launches'][theirs & own].sum() / max(either, 1):.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out, runs = given.out or Path(scratch), {}
        for seed in (1, 2):
            run = policybench.watch(given.command.format(seed=seed), out=out / f"seed-{seed}")
            (runs[seed],) = parts_of(run)
            print(f"Seed {seed}:", *runs[seed].policy_table, sep="\n  ")
        rows = [{"seed": a, **judged(runs[a], runs[b])} for a, b in itertools.permutations(runs)]
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
