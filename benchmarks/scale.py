"""Does loading and judging a run grow no faster than the run?

    python benchmarks/scale.py [RUN]

Compares a run with a scratch copy in which its cells are there ten times. Needs no GPU.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from policybench.store.files import write_meta, write_table
from policybench.store.reader import read_run

REFERENCE = Path(__file__).parent.parent / "results/reference/h100"
PROBE = """
import re, sys, time
from policybench import load
began_s = time.perf_counter()
run = load(sys.argv[1])
count = len(run.verdicts)
seconds = time.perf_counter() - began_s
peak_kib = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
print(f"{len(run.samples):,} samples, {count:,} verdicts: {seconds:.2f} s, {peak_kib >> 10} MiB")
"""


def enlarge(run: Path, out: Path, times: int) -> None:
    meta, tables = read_run(run)
    checksums = {}
    for name, table in tables.by_name().items():
        copies = [table.assign(cell=table["cell"] + n * len(tables.cells)) for n in range(times)]
        if "block_size" in table:  # so that each copy's cells are other cells
            copies = [c.assign(block_size=c["block_size"] + n) for n, c in enumerate(copies)]
        checksums[name] = write_table(out, name, pd.concat(copies), meta.id)
    write_meta(out, meta.updated(checksums=checksums))


def main(run: Path) -> None:
    with tempfile.TemporaryDirectory() as larger:
        enlarge(run, Path(larger), 10)
        for folder in (run, larger):
            subprocess.run([sys.executable, "-c", PROBE, folder], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else REFERENCE)
