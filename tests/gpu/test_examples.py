import re
import subprocess
import sys

import pytest

import policybench
from tests.drive import ROOT, finish, start

pytestmark = pytest.mark.gpu
EXAMPLES = ROOT / "examples"


def printed_by(name, folder):
    result = subprocess.run(
        [sys.executable, EXAMPLES / name], capture_output=True, text=True, cwd=folder, check=False
    )
    print(result.stdout)
    assert result.returncode == 0 and "Failed" not in result.stdout, result.stderr[-3000:]
    return result.stdout


def test_row_sum(tmp_path):
    result = finish(start(None, "sweep", EXAMPLES / "01_row_sum.toml", cwd=tmp_path))
    print(result.stdout)
    assert result.returncode == 0 and "Best: row_sum" in result.stdout, result.stderr


def test_python_kernel(tmp_path):
    assert "Best: square_root" in printed_by("02_python_kernel.py", tmp_path)


def test_triton_matmul_gains_by_an_independent_timer(tmp_path):
    pytest.importorskip("triton")
    text = printed_by("03_triton_matmul.py", tmp_path)
    before, after = map(float, re.search(r"do_bench: (\S+) us as it was, (\S+) us", text).groups())
    assert "Best: LOAD_BALANCING" in text and after < 0.98 * before


def test_triton_matmul_as_a_target(tmp_path):
    pytest.importorskip("triton")
    target = f"{EXAMPLES}/03_triton_matmul.py:make_fn"
    flags = ("--target", target, "--param", "n=1024,2048", "--replicates", 2, "--out", tmp_path)
    result = finish(start(None, "sweep", *flags))
    print(result.stdout)
    run = policybench.load(tmp_path)
    assert result.returncode == 0 and list(run.cells["status"]) == ["ok", "ok"]
    assert set(run.kernels["policy"]) == {"SPREAD"}


def test_pytorch_block(tmp_path):
    pytest.importorskip("torch")
    assert "Kernels found" in printed_by("04_pytorch_block.py", tmp_path)
