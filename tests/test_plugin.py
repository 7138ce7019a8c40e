"""The pytest-benchmark plugin, in a pytest of its own."""

import json
import os
import subprocess
import sys

import pytest

from tests.drive import ROOT

CONFTEST = """
import os
from policybench.measuring import request
from tests.scripted import Scripted
request.BACKEND = Scripted(gain=float(os.environ["GAIN"]))
"""
TESTS = """
import time, pytest

def test_kernel(gpu_benchmark):
    gpu_benchmark(kernel="fma", cluster_size=4, blocks_per_sm=2, rounds=11)

@pytest.mark.benchmark(group="mine", timer=time.perf_counter, warmup=True)
@pytest.mark.parametrize("cluster_policy", ["LOAD_BALANCING"])
def test_function(gpu_benchmark):
    gpu_benchmark(lambda: [("gemm", 4)], rounds=11)
"""


def run_pytest(folder, *flags, **env):
    (folder / "test_it.py").write_text(TESTS)
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-rs", "-p", "policybench.pytest_plugin", *flags],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path, **env},
        capture_output=True,
        text=True,
        check=False,
    )


def test_gpu_times_reach_the_tables_and_the_gate(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    assert run_pytest(tmp_path, "--benchmark-autosave", GAIN="0.3").returncode == 0
    (saved,) = tmp_path.glob(".benchmarks/*/*.json")
    results = {each["name"]: each for each in json.loads(saved.read_text())["benchmarks"]}
    assert {name: each["stats"]["mean"] * 1e6 for name, each in results.items()} == pytest.approx(
        {
            "test_kernel[DEFAULT]": 20,
            "test_kernel[SPREAD]": 20,
            "test_kernel[LOAD_BALANCING]": 14,
            "test_function[LOAD_BALANCING]": 14,
        },
        abs=0.4,
    )
    assert {(each["group"], each["stats"]["rounds"]) for each in results.values()} == {
        ("test_kernel", 11),
        ("mine", 11),
    }

    gate = ("--benchmark-compare", "--benchmark-compare-fail=mean:10%")
    assert run_pytest(tmp_path, *gate, GAIN="0.3").returncode == 0
    slower = run_pytest(tmp_path, *gate, GAIN="0")
    assert slower.returncode != 0 and "test_kernel[LOAD_BALANCING]" in slower.stderr + slower.stdout


def test_without_a_gpu_its_tests_skip(tmp_path):
    result = run_pytest(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert (
        result.returncode == 0 and "4 skipped" in result.stdout and "needs a GPU" in result.stdout
    )


def test_loading_it_imports_neither_cuda_nor_pandas():
    code = (
        "import sys, policybench.pytest_plugin;"
        "print({'pandas', 'numpy', 'cupy', 'cuda.core', 'cuda.bindings'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_with_benchmarks_disabled_nothing_is_timed(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST + "\nScripted.open = None\n")
    assert run_pytest(tmp_path, "--benchmark-disable", GAIN="0.3").returncode == 0
