"""An axis is declared in one place. A copy of the package gets one more, and nothing else."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import policybench
from tests.drive import ROOT

NEW_AXIS = """\
    Axis("fan", partial(values.choice, allowed=("slow", "fast")), ("slow",), "condition",
         label="{} fan", help="How the fan turns.", title="fan speed"),
)

GRID_AXES ="""

LATER_RELEASE = """
import contextlib, io, json, sys
import policybench
from policybench.cli import main
from policybench.measuring import request
from tests.scripted import Scripted

def command(line):
    sys.argv, printed = ["policybench", *line.split()], io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        with contextlib.suppress(SystemExit):
            main()
    return printed.getvalue()

request.BACKEND = Scripted()
small = "--kernel fma --cluster-size 2,4,16 --blocks-per-sm 2 --waves 1 --replicates 2 --rounds 8"
seen = {"help": command("sweep --help")}
seen["sweep"] = command(f"sweep {small} --fan slow,FAST --out runs/new")
seen["sweep"] += command("show runs/new --all")
open("fast.toml", "w").write("fan = 'fast'")
command(f"sweep fast.toml {small} --replicates 1 --out fast")
new, old = policybench.load("runs/new"), policybench.load("runs/old")
seen["columns"] = [sorted(set(run.samples["fan"])) for run in (new, old, policybench.load("open"))]
seen["best"] = new.best["fan"].tolist()
seen["panels"] = [axes.get_title() for axes in policybench.plots.heatmap(new).axes]
seen["compared"] = policybench.compare(old, new).groupby("fan")["status"].first().to_dict()
seen["frames"] = len(policybench.compare(old.samples.drop(columns="fan"), old))
seen["mismatch"] = command("compare runs/old fast")
seen["junit"] = command("compare runs/old runs/new --format junit")
seen["series"] = policybench.history("runs").times.groupby("series")["fan"].first().tolist()
seen["resumed"] = policybench.sweep(resume="open", progress=False).complete
print(json.dumps(seen))
"""


def test_a_new_axis_needs_only_its_declaration(script, sweep, tmp_path):
    script(cannot_open=True)
    with pytest.raises(policybench.NoGpuError):
        sweep(out="open", replicates=1)
    script()
    sweep(out="runs/old")
    axes = shutil.copytree(ROOT / "policybench", tmp_path / "policybench") / "model/axes.py"
    axes.write_text(axes.read_text().replace(")\n\nGRID_AXES =", NEW_AXIS))
    path = os.pathsep.join([str(tmp_path), str(ROOT)])
    printed = subprocess.check_output(
        [sys.executable, "-c", LATER_RELEASE], env={**os.environ, "PYTHONPATH": path}, text=True
    )

    seen = json.loads(printed)
    assert "--fan LIST" in seen["help"] and "How the fan turns." in seen["help"]
    assert "6 cells" in seen["sweep"] and "fan" in seen["sweep"]
    assert seen["columns"] == [["fast", "slow"], ["slow"], []]
    assert seen["best"] == ["slow", "fast"]
    assert sum("fast fan" in title for title in seen["panels"]) == 2
    assert seen["compared"] == {"slow": "unchanged", "fast": "added"} and seen["frames"] == 9
    assert "different fan speeds (slow against fast)" in seen["mismatch"]
    assert "fast fan" in seen["junit"] and "slow fan" not in seen["junit"]
    assert seen["series"].count("slow") == seen["series"].count("fast") == 9
    assert seen["resumed"]
