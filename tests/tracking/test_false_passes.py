"""Exit 0 means that it was shown to be fine."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import policybench
from tests.analysis.test_guards import kernel_job, run_of, under


def slowed(samples, factor, rows=True):
    return samples.assign(time_us=samples["time_us"] * np.where(rows, factor, 1))


@pytest.fixture
def halves(h100):
    samples = h100[h100["round"] < 16]
    return samples[samples["replicate"] < 5], samples[samples["replicate"] >= 5]


@pytest.fixture(params=["kernel == 'fma'", "kernel == 'fma' and cluster_size == 2 and waves == 1"])
def sides(halves, request):
    return [side.query(f"{request.param} and blocks_per_sm == 2") for side in halves]


def test_a_slower_attempt_in_the_base_hides_no_regression(sides):
    base, new = sides
    result = policybench.compare([base, slowed(base, 1.3)], slowed(new, 1.2))
    assert not result.passed and "Likely slower" in result._repr_html_()
    assert policybench.compare([base, slowed(base, 1.3)], new).passed


def test_one_slow_process_does_not_make_a_pass(sides):
    base, new = sides
    assert not policybench.compare(base, slowed(new, 4.3, new["replicate"] == 5)).passed
    assert not policybench.compare(
        slowed(base, 4.3, base["replicate"] == 0), slowed(new, 1.2)
    ).passed


def test_a_new_kernel_with_a_wrong_result_fails(script, sweep):
    script(troubles={"read": "wrong_result"})
    result = policybench.compare(sweep(out="base"), sweep(out="new", kernel="fma,read"))
    assert set(result.query("fails")["kernel"]) == {"read"}


def test_a_function_is_followed_when_its_launcher_changes_the_cluster(script):
    script()
    runs = []
    for size in 8, 4:
        Path("model.py").write_text(f"def make():\n    return lambda: [('top_k{size}', {size})]\n")
        runs.append(policybench.sweep(target="model.py:make", replicates=3, progress=False))
    result = policybench.compare(runs[0], slowed(runs[1].samples, 2.3))
    assert list(result["status"]) == ["regressed"] * 3
    assert set(result["note"]) == {
        "its launch went from cluster 8, 33 clusters to cluster 4, 66 clusters"
    }
    assert policybench.compare(*runs).passed


def test_both_clocks_are_named(script, sweep, cli):
    for name, clock in ("base", 1980), ("new", 1755):
        script(conditions={"sm_clock_mhz": clock})
        sweep(out=name)
    for form in "table", "markdown", "junit":
        assert "1,980 -" in (said := cli(f"compare base new --format {form}").stdout)
        assert "1,755 MHz" in said


def test_a_history_follows_the_order_of_git(script):
    script()
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    commits = []
    for number in range(9):
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", str(number)], check=True)
        commits.append(subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip())
    job = kernel_job(cluster_size=2, policy="DEFAULT")
    for day, number in enumerate([0, 1, 2, 6, 7, 8, 3, 4, 5], 1):
        run = run_of(job, under(20 if number < 3 else 24), folder=Path("runs", str(day)))
        meta = run.meta | {"created": f"2026-01-0{day}T00:00:00+00:00"}
        (run.path / "run.json").write_text(json.dumps(meta | {"git": {"commit": commits[number]}}))
    assert list(policybench.history("runs").steps["commit"]) == [commits[3]]


def test_headers_are_read_in_any_case_and_spacing(halves):
    base, new = (side.query("kernel == 'empty'") for side in halves)
    assert policybench.compare(base.rename(columns=lambda name: f" {name.title()} "), new).passed


def test_a_crash_is_neither_a_pass_nor_a_regression(cli, monkeypatch):
    monkeypatch.setattr(policybench, "compare", lambda *_, **__: 1 / 0, raising=False)
    assert cli("compare a b").returncode == 70
