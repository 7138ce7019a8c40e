"""Whether the tables that `watch` writes hold up by a program's own timer.

Run: python benchmarks/program_time.py [KIND ...]. It needs nvcc, or --program. See steps.cu.
"""

import argparse
import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import policybench
from policybench.api.run import parts_of
from policybench.model.rule import rule_for

KINDS = ["alone", "chained", "beside", "several"]
POLICIES = ["spread", "balance"]
COMMAND = (sys.executable, "-m", "policybench")
HARM, WIN = 1.02, 0.95


def step_times(*command: object) -> pd.DataFrame:
    """What the program printed: a row for each shape, and a column for each policy that it ran."""
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=True)
    return pd.read_csv(io.StringIO(done.stdout), header=None, index_col=[0, 1, 2])


def scores(program: Path, kind: str, policies: list[str], out: Path) -> Iterator[dict[str, object]]:
    truths = [step_times(program, kind, "truth").set_axis(POLICIES, axis=1) for _ in range(2)]
    for policy in policies:
        command, folder = (program, kind, policy), out / f"{kind}-{policy}"
        plain = step_times(*command)
        step_times(*COMMAND, "watch", "--independent-blocks", "--out", folder, "--", *command)
        (results,) = parts_of(policybench.load(folder))
        rules = results.policy_table
        applied = step_times(*COMMAND, "apply", folder, "--", *command) if rules else plain

        # A win or a loss is true if both runs show it.
        ratios = pd.concat([each.drop(columns=policy).squeeze() / each[policy] for each in truths])
        ratios = ratios.groupby(level=[0, 1, 2])
        wins, losses = ratios.max() < WIN, ratios.min() > HARM
        keys = results.along_grids["key"]
        keys = [key for key in keys if rule_for(rules, results.meta.gpu.name, key)]
        ruled = wins.index.isin([(key.cluster[0], key.shared_bytes, key.blocks) for key in keys])
        row = {
            "kind": kind,
            "from": policy,
            "rules": len(rules),
            "claimed": f"{results.saving.share:.2%}",
            "real": f"{1 - applied.to_numpy().sum() / plain.to_numpy().sum():.2%}",
            "slowest step": f"{(applied / plain).to_numpy().max():.3f}",
        }
        if "several" not in kind:  # whose truth is about four shapes at once
            row["harmful rules"] = str((losses & ruled).sum())
            row["wins found"] = f"{(wins & ruled).sum()} of {wins.sum()}"
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=[*KINDS, *(f"{k}-graph" for k in KINDS[1:])])
    parser.add_argument("--policy", choices=POLICIES, help="start from only this one")
    parser.add_argument("--program", type=Path, help="a build of steps.cu")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        program, out = given.program or Path(scratch, "steps"), given.out or Path(scratch)
        if not given.program:
            source = Path(__file__).with_name("steps.cu")
            subprocess.run(["nvcc", "-arch=native", source, "-o", program], check=True)
        policies = [given.policy] if given.policy else POLICIES
        rows = [row for k in given.kinds for row in scores(program.resolve(), k, policies, out)]
    print(pd.DataFrame(rows).fillna("").to_string(index=False))


if __name__ == "__main__":
    main()
