import io
import json
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

from policybench.model.spec import KEYS
from policybench.workloads.builtin import BUILT_IN
from tests.conftest import problems
from tests.gpu.buggy import BUGGY

SMALL = "--kernel fma --cluster-size 2,4 --cluster-size 16 --blocks-per-sm 2 --waves 1 --rounds 8"


def test_sweep_prints_one_screen(script, cli):
    script()
    result = cli("sweep --replicates 3 --rounds 8")
    lines = result.stdout.splitlines()
    assert result.returncode == 0 and len(lines) <= 30
    for part in ("Largest wins", "Largest losses", "wrongly called different in 0 of", "Avoid"):
        assert part in result.stdout
    assert "100%" in result.stderr and "Stored in results" in result.stderr


def test_one_replicate_is_said_plainly(script, cli):
    script()
    assert "One replicate only" in cli(f"sweep {SMALL} --replicates 1").stdout


def test_a_failed_cell_exits_1(script, cli):
    script(plots=True, troubles={"fma": "compile"})
    result = cli(f"sweep {SMALL} --out run")
    assert result.returncode == 1 and "expected a ';'" in result.stdout
    assert all(
        cli(f"show run --format {name}").returncode == 0
        for name in ("table", "csv", "json", "markdown")
    )


def test_flags_override_the_file(script, cli, tmp_path):
    script()
    (tmp_path / "spec.toml").write_text("replicates = 1\nrounds = 100\nl2 = 'Flushed'")
    cli(f"sweep spec.toml {SMALL} --param iterations=1,2 --param iterations=3 --seed 0 --out run")
    spec = json.loads((tmp_path / "run/run.json").read_text())["spec"]
    assert (spec["replicates"], spec["rounds"], spec["l2"], spec["seed"]) == (1, 8, ["flushed"], 0)
    assert spec["params"] == {"fma": {"iterations": [1, 2, 3]}}


def test_every_key_has_a_flag(cli):
    text = cli("sweep --help").stdout.replace(",", " ")
    assert all(f"--{key.replace('_', '-').replace('params', 'param')} " in text for key in KEYS)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep --policy quick", "Allowed: DEFAULT, SPREAD"),
        ("sweep --cluster-size 32", "1 to 16"),
        ("sweep --kernel ''", "kernel: the list is empty"),
        ("sweep --rounds ''", "rounds"),
        ("sweep --param 4", "has no '='"),
        ("sweep --clustr-size 2", "--cluster-size"),
        ("sweep missing.toml", "missing.toml"),
        ("show nowhere", "nowhere does not exist"),
        ("show . --format xml", "table, csv, json, markdown"),
    ],
)
def test_bad_input_exits_2(cli, line, message):
    result = cli(line)
    assert result.returncode == 2 and message in result.stderr and not result.stdout


def test_without_a_gpu_sweep_and_doctor_exit_3(cli, monkeypatch, tmp_path):
    problems()  # before the patch
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("policybench.gpu.environment._driver_cuda_version", lambda: None)
    result = cli("sweep")
    assert result.returncode == 3 and "no NVIDIA driver" in result.stderr
    assert "--dry-run" in result.stderr and not list(tmp_path.iterdir())
    assert cli("doctor").returncode == 3


def test_dry_run_lists_cells_and_compiles(cli, compiler, monkeypatch):
    result = cli("sweep --dry-run")
    assert result.returncode == 0 and len(result.stdout.splitlines()) > 500
    assert f"Compiled {len(BUILT_IN)} of {len(BUILT_IN)} builds" in result.stdout
    monkeypatch.setitem(BUILT_IN, "broken", BUGGY["broken"])
    result = cli("sweep --dry-run --kernel broken")
    assert result.returncode == 1 and "broken.cu(2)" in result.stderr


def test_kernels_lists_parameters(cli):
    assert "iterations=2048" in cli("kernels").stdout


def test_show_in_each_format(script, cli):
    script()
    for out in ("a", "b"):
        cli(f"sweep {SMALL} --replicates 2 --out {out}")
    assert len(pd.read_csv(io.StringIO(cli("show a --format csv").stdout))) == 9
    assert len(json.loads(cli("show a b --format JSON").stdout)) == 18
    assert "| Scripted A (a) | Scripted A (b) |" in cli("show a b --format markdown").stdout
    assert "0.70 faster" in cli("show a b").stdout
    assert cli("show a --all").stdout.count("GFLOP/s") == 6


def test_names_stay_text(script, cli, monkeypatch, tmp_path):
    name = "=[red]<b>|$\\x$/.."
    monkeypatch.setitem(BUILT_IN, name, replace(BUILT_IN["fma"], name=name))
    script(plots=True)
    assert name in cli(f"sweep --kernel '{name}' --cluster-size 4 --replicates 2 --out run").stdout
    assert pd.read_csv(tmp_path / "run/summary.csv")["kernel"][0] == f"'{name}"
    assert r"=\[red\]\<b\>\|" in cli("show run --format markdown").stdout
    assert len(list((tmp_path / "run/plots").glob("*.png"))) == 1


def test_help_imports_nothing_heavy():
    code = "import sys, policybench.cli; print({'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
