"""How long does `history` take on 1,000 runs? Needs no GPU.

    python benchmarks/history_speed.py results/reference/h200

The runs are scratch copies of one real run, each with that run's own noise drawn afresh, and with
one kernel made 5% slower from the 600th on.
"""

import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

import policybench
from policybench.api.run import parts_of
from policybench.store.files import read_meta, write_meta, write_table

RUNS, STEP_AT = 1000, 600


def main(source: Path) -> None:
    run, rng = policybench.load(source), np.random.default_rng(0)
    means = parts_of(run)[0].means
    slowed = means["cell"].isin(run.cells.loc[run.cells["kernel"] == "gemv", "cell"])
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(RUNS):
            folder, name = Path(scratch, f"{number:04}"), str(number)
            created = datetime.fromisoformat(run.meta["created"]) + timedelta(hours=number)
            time_us = rng.normal(means["time_us"], means["error_us"])
            time_us *= np.where(slowed & (number >= STEP_AT), 1.05, 1)
            tables = {"cells": run.cells, "means": means.assign(time_us=time_us)}
            checksums = {
                key: write_table(folder, key, table, name) for key, table in tables.items()
            }
            changes = {"id": name, "created": created.isoformat(), "checksums": checksums}
            write_meta(folder, read_meta(run.path).updated(**changes))
        started = time.monotonic()
        found = policybench.history(scratch)
        elapsed_s = time.monotonic() - started

    series = found.times.drop_duplicates("series")
    right = (found.steps["kernel"] == "gemv") & (found.steps["run"] == f"{STEP_AT:04}")
    print(f"{RUNS:,} runs of {len(series):,} series in {elapsed_s:.1f} s")
    print(f"{right.sum()} of {(series['kernel'] == 'gemv').sum()} steps found at the right run")
    print(f"{(~right).sum()} other steps, and {len(found.drifts)} drifts")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
