"""What a report says will measure a run again does so, with every setting."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import policybench
from policybench.api.run import parts_of
from policybench.report.presenters.base import presenter_of
from policybench.report.presenters.reproduce import SPEC_NAME
from tests.drive import ROOT

ONE = {"cluster_size": "2x2", "blocks_per_sm": "max", "replicates": 1, "progress": False}
KERNEL = {"code": 'extern "C" __global__ void k(float* y) {}  // "é"\n', "entry": "k"}
CASES = {
    "built in": {"kernel": "fma", "grid": 3, "params": {"iterations": [8, 16]}, "l2": "flushed"},
    "source": {"spec": ROOT / "examples/01_row_sum.toml", "params": {"unroll": 2}},
    "code": {"kernel": ["fma", {**KERNEL, "args": {"y": {"dtype": "float32", "shape": 8}}}]},
    "target": {"target": {"function": "f.py:make", "rtol": 0.5, "reset": True}},
}


def settings_of(run):
    return run.meta["spec"], run.meta["kernels"]


@pytest.mark.parametrize("case", CASES)
def test_the_command_gives_the_same_spec_and_kernels(script, cli, case):
    script()
    Path("f.py").write_text('def make(tile="64,64"):\n    return lambda: [("gemm", 4)]')
    run = policybench.sweep(**ONE, **CASES[case])
    again = presenter_of(parts_of(run)[0]).reproduction()
    Path(SPEC_NAME).write_text(again.spec or "", "utf-8")
    done = cli(shlex.join(shlex.split(again.command)[3:]) + " --out again")
    assert done.returncode == 0 and settings_of(policybench.load("again")) == settings_of(run)


def test_a_call_from_python_is_repeated_from_python(script):
    script()
    names = {"policybench": policybench, "fn": lambda: [("gemm", 4)], "outputs": ()}
    names["kernel"] = {**KERNEL, "args": {"y": np.zeros(8, "float32")}}
    given = {"l2": "flushed", "policy": "spread", "baseline": "unset", "rtol": 0.0, "reset": True}
    measured = policybench.measure(names["fn"], name="it's", independent_blocks=True, **given)
    for run in (measured, policybench.sweep(kernel=names["kernel"], **ONE)):
        again = eval(presenter_of(parts_of(run)[0]).reproduction().command, names)
        assert settings_of(again) == settings_of(run)
    assert measured.meta["kernels"]["it's"]["options"] == {
        "rtol": 0,
        "reset": True,
        "independent_blocks": True,
    }
