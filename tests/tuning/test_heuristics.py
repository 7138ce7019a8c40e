"""One answer for all sizes. On the scripted GPU, clusters of 8 are best to batch 20, and then 2."""

import itertools
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import policybench
from policybench import plots
from policybench.api.run import parts_of
from policybench.store.writer import RunWriter
from tests.drive import ROOT

KERNEL = {
    "code": "template <int> __global__ void mine(float* y) {}",
    "entry": "mine<{cluster_size}>",
    "name": "mine",
    "grid": "batch",
    "params": {"batch": "1-64", "n": {"from": 1024, "to": 2**40, "multiple_of": 1024}},
    "args": {"y": {"dtype": "float32", "shape": "batch"}},
}
SPEC = {
    "kernel": KERNEL,
    "cluster_size": [2, 4, 8],
    "blocks_per_sm": "max",
    "block_size": 256,
    "present": {"cluster_size": "4 if batch <= 48 else 2"},
    "replicates": 2,
    "seed": 1,
}


@pytest.fixture
def tune(script):
    def run(troubles=(), **given):
        script(by_size=True, plots=True, troubles=dict(troubles))
        return policybench.tune({**SPEC, **given}, progress=False, out="run")

    return run


def with_params(**params):
    return {**KERNEL, "params": params}


def as_function(heuristic):
    names = {}
    exec(heuristic.code("python"), names)
    (function,) = (each for name, each in names.items() if name.endswith("_launch"))
    return function


def in_cpp(heuristic, calls, folder):
    """The cluster size that the C++ gives for each of those argument lists, or 0 for nothing."""
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    policies = ", ".join(
        f"cudaClusterSchedulingPolicy{p}" for p in ("Default", "Spread", "LoadBalancing")
    )
    (folder / "cuda_runtime.h").write_text(f"enum cudaClusterSchedulingPolicy {{{policies}}};")
    code = heuristic.code("cpp")
    name = code.partition("inline auto ")[2].partition("(")[0]
    value = "x ? x->cluster_size : 0" if "optional" in code else "x.cluster_size"
    lines = "".join(f'{{ auto x = {name}({each}); printf("%d ", {value}); }}' for each in calls)
    (folder / "main.cpp").write_text(f"#include <cstdio>\n{code}\nint main() {{ {lines} }}")
    flags = ["-std=c++17", "-Wall", "-Werror", "-I."]
    subprocess.run(["c++", *flags, "main.cpp", "-o", "main"], cwd=folder, check=True)
    return [*map(int, subprocess.check_output([folder / "main"]).split())]


def test_a_huge_range_gives_a_small_confirmed_tree_and_its_code(tune, cli, tmp_path, monkeypatch):
    heuristic = tune().heuristic
    sizes = [(batch, n) for batch in (1, 20, 21, 48, 49, 64, 65) for n in (512, 2048)]
    chosen = [heuristic(batch=batch, n=n)["cluster_size"] for batch, n in sizes]
    assert chosen == [4, 8, 4, 8, 4, 2, 4, 2, 2, 2, 2, 2, 2, 2] and len(heuristic.leaves) <= 3
    assert [as_function(heuristic)(*size) for size in sizes] == [
        heuristic(batch=b, n=n) for b, n in sizes
    ]
    assert in_cpp(heuristic, [f"{batch}, {n}" for batch, n in sizes], tmp_path) == chosen

    truth = (20 * (1 - 1 / 1.15) + 28 * (1 - 1 / 1.15)) / 64
    gain, low, high = heuristic.gain
    assert heuristic.confirmed and low < truth < high and gain == pytest.approx(truth, abs=0.01)
    fitted = policybench.load("run").search.query("samples > 0")
    assert heuristic.by_size.merge(fitted, on=["batch", "n"]).empty
    assert Path("run/heuristic.hpp").read_text() == "#pragma once\n" + heuristic.code("cpp")
    assert "mine<8>" in heuristic.code("cpp") and "Scripted A" in heuristic.code("python")

    monkeypatch.setenv("COLUMNS", "80")
    lines = cli("show run").stdout.splitlines()
    assert len(lines) <= 30 and "Use this heuristic" in "".join(lines[:3])
    assert "inline auto mine_launch" in cli("show run --all").stdout
    assert cli("report run").returncode == 0 and plots.winners("run").axes
    assert len(plots.gain_by_size("run").axes) == 2


def test_it_never_picks_a_launch_with_a_wrong_result(tune):
    run = tune({"mine": "wrong_result@8"}, kernel=with_params(batch="1-64"))
    assert {run.heuristic(batch=batch)["cluster_size"] for batch in range(1, 65)} == {2, 4}
    assert len(run.tuned) == 64


def test_a_launch_that_keeps_crashing_is_not_tried_at_every_size(tune):
    run = tune({"mine": "crash@8"}, kernel=with_params(batch="1-64"))
    assert set(run.cells["cluster_size"]) == {2, 4} and run.heuristic.confirmed
    assert "Failed, such as cluster 8" in str(run)


@pytest.mark.parametrize(
    "given",
    [
        {"where": "batch % 3 or cluster_size < 8"},
        {
            "kernel": {
                **KERNEL,
                "shared_bytes": "100000 * cluster_size // 4 * (1 + (batch % 3 == 0))",
            }
        },
    ],
)
def test_it_honours_the_spec_at_sizes_that_it_did_not_time(tune, given, tmp_path):
    given = {**given, "kernel": {**given.get("kernel", KERNEL), "params": {"batch": "1-400"}}}
    heuristic = tune(**given).heuristic
    chosen = [heuristic(batch=batch)["cluster_size"] for batch in range(1, 21)]
    assert 8 in chosen and 8 not in chosen[2::3]
    assert in_cpp(heuristic, range(1, 21), tmp_path) == chosen


def test_a_size_under_two_conditions_is_one_size(tune):
    kernel = with_params(batch="1-64")
    once = tune(kernel=kernel).heuristic
    shutil.rmtree("run")
    twice = tune(kernel=kernel, launch=["stream", "graph"]).heuristic
    assert f"over {len(once.by_size)} sizes" in twice.sentences()[0]
    assert twice.gain == pytest.approx(once.gain, abs=0.002)


@pytest.mark.parametrize(
    ("given", "cluster", "l2"),
    [({}, 4, "warm"), ({"l2": "warm"}, 8, "warm"), ({"l2": "flushed,warm"}, 4, "flushed")],
)
def test_by_default_it_picks_no_launch_that_loses_with_a_cold_l2(tune, given, cluster, l2):
    run = tune({"mine": "slow_when_cold@8"}, kernel=with_params(batch="1-64"), **given)
    assert [run.heuristic(batch=batch)["cluster_size"] for batch in (10, 40)] == [cluster, 2]
    assert set(run.cells["l2"]) == {l2} and f"{l2} L2" in str(run).partition("Use this")[0]


def test_an_l2_that_leaves_nothing_to_confirm_is_refused_at_once(tune):
    with pytest.raises(policybench.UsageError, match="confirmed with a warm L2"):
        tune(where="l2 == 'flushed'", l2=["warm", "flushed"], present=None)
    assert not Path("run").exists()


@pytest.mark.parametrize("batches", ["1-64", [8, 40]])
def test_the_present_policy_can_follow_the_size(tune, batches, tmp_path):
    present = {"cluster_size": 4, "policy": "'spread' if batch / 2 > 10 else 'default'"}
    run = tune(kernel=with_params(batch=batches), present=present, policy="DEFAULT")
    marked = run.search.query("present")
    assert list(marked["policy"]) == ["SPREAD" if b > 20 else "DEFAULT" for b in marked["batch"]]
    if batches == "1-64":
        outside = {"cluster_size": 4, "policy": "SPREAD"}
        assert run.heuristic(batch=65) == as_function(run.heuristic)(65) == outside
        assert in_cpp(run.heuristic, [65], tmp_path) == [4]


def test_a_present_policy_gives_only_policies(tune):
    with pytest.raises(policybench.UsageError, match=r"present\.policy.*fastest"):
        tune(present={"cluster_size": 4, "policy": "'fastest' if batch > 10 else 'default'"})


def test_it_tests_for_nothing_that_always_holds(tune):
    args = {"y": {"dtype": "float32", "shape": ["batch", "4 * n"]}}
    params = {"batch": "1-64", "n": {"from": 1024, "to": 2**17, "multiple_of": 1024}}
    where = "n // cluster_size <= 65536"
    heuristic = tune(kernel={**KERNEL, "args": args, "params": params}, where=where).heuristic
    assert len(heuristic.leaves) > 1 and not heuristic.leaves["sizes"].str.contains(r"\bn\b").any()


def test_so_it_does_where_the_block_follows_the_size(tune):
    kernel = {**with_params(batch=[*range(1, 11), 32]), "block": "32 * batch"}
    where = "cluster_size * block_size <= 3072 or cluster_size == 4"
    heuristic = tune(kernel=kernel, where=where, present={"cluster_size": 4}).heuristic
    assert [heuristic(batch=batch)["cluster_size"] for batch in (3, 14)] == [8, 4]


def test_a_few_sizes_say_nothing_of_those_between_them(tune, tmp_path):
    given = {"where": "batch % cluster_size == 0", "present": {"cluster_size": 4}}
    heuristic = tune(kernel=with_params(batch=[8, 16]), **given).heuristic
    assert heuristic(batch=8)["cluster_size"] == 8 and heuristic(batch=12) is None
    assert in_cpp(heuristic, [8, 12, 16], tmp_path) == [8, 0, 8]
    assert as_function(heuristic)(12) is None


def test_a_launch_has_waves_or_a_grid_and_compiles(script, tmp_path):
    script(shapes=True)
    kernel = {k: v for k, v in with_params(batch=[32, 64]).items() if k != "grid"}
    axes = {"blocks_per_sm": ["max", 2], "block_size": [256, 512], "waves": [1, 2]}
    present = {"cluster_size": 4, "block_size": 256, "waves": 1}
    spec = {**SPEC, **axes, "kernel": kernel, "present": present, "policy": "DEFAULT"}
    heuristic = policybench.tune(spec, progress=False).heuristic
    launch = heuristic(batch=32)
    assert len(launch.keys() & {"waves", "grid"}) == 1
    assert in_cpp(heuristic, [32], tmp_path) == [launch["cluster_size"]]


def test_the_code_has_the_cap_and_the_block_that_were_timed(tune):
    given = {"blocks_per_sm": 2, "block_size": 512, "present": None}
    heuristic = tune(kernel=with_params(batch="15-26"), **given).heuristic
    assert heuristic(batch=16)["blocks_per_sm"] == 2 and "block_size=512" in heuristic.code("cpp")


def test_a_built_in_kernel_is_judged_for_the_same_work(script, sweep):
    script(shapes=True)
    run = sweep(kernel="fma", params={"iterations": [64, 128]}, cluster_size=2, waves=[1, 4])
    (results,) = parts_of(run)
    results.tables.cells.loc[results.tables.cells["waves"] == 4, "work"] *= 100
    assert policybench.fit_heuristic(run)(iterations=64)["waves"] == 4


def test_a_size_cannot_take_the_name_of_a_figure():
    samples = pd.DataFrame({"ratio": [1, 2], "policy": "SPREAD", "time_us": 1.0})
    with pytest.raises(policybench.UsageError, match="cannot be called ratio"):
        policybench.fit_heuristic(samples, sizes="ratio")


def test_nothing_to_gain_keeps_the_present_launch(tune):
    present = {"cluster_size": "8 if batch <= 20 else 2"}
    run = tune(kernel=with_params(batch="1-40"), present=present)
    assert list(run.heuristic.leaves["keeps_present"]) == [True] and "Nothing to gain" in str(run)


def test_many_launches_are_screened_first(tune):
    axes = {"cluster_size": [1, 2, 3, 4, 6, 8], "block_size": [128, 256, 512]}
    present = {"cluster_size": 4, "block_size": 256}
    run = tune(kernel=with_params(batch="1-40"), present=present, **axes)
    assert [run.heuristic(batch=batch)["cluster_size"] for batch in (5, 35)] == [8, 2]
    assert run.cells.groupby("batch").size().max() <= 9


def test_a_function_gets_python(script):
    script(plots=True)
    Path("f.py").write_text("def make(batch, tile=4):\n    return lambda: [('k', 4)]\n")
    spec = {"target": "f.py:make", "params": {"batch": "1-12", "tile": [2, 4]}, "tunable": "tile"}
    run = policybench.tune(spec, present={"tile": "2 * cdiv(batch, 6)"}, replicates=2)
    assert as_function(run.heuristic)(7) == run.heuristic(batch=7)
    assert run.heuristic(batch=7)["policy"] == "LOAD_BALANCING"
    assert as_function(run.heuristic)(13) == {"tile": 6, "policy": "UNSET"}
    assert "heuristic.py" in str(run)


def test_it_resumes(tune, monkeypatch):
    note, calls = RunWriter.note, itertools.count()

    def failing(writer, **notes):
        if next(calls) == 50:
            raise OSError(28, "No space left")
        note(writer, **notes)

    monkeypatch.setattr(RunWriter, "note", failing)
    with pytest.raises(policybench.PolicybenchError, match="resume"):
        tune(kernel=with_params(batch="1-40"))
    assert "cut short" in str(policybench.load("run"))
    assert policybench.tune(resume="run").heuristic(batch=3)["cluster_size"] == 8


@pytest.mark.parametrize("library", ["top-k", "softmax"])
def test_an_eighth_of_real_sizes_serves_for_the_rest(library):
    score = runpy.run_path(ROOT / "benchmarks/heuristic_fit.py")["score"]
    scores = pd.DataFrame(score(library, seed) for seed in range(5))
    assert scores["from the best"].mean() <= 0.015 and scores["over 3% slower"].mean() <= 0.02
    assert scores["leaves"].max() <= 12


def frame(times_us):
    rows = itertools.product(["half", "float"], [16, 32, 64, 128], [1, 2])
    table = pd.DataFrame(rows, columns=["dtype", "n", "cluster_size"])
    return table.assign(time_us=[times_us(*row) for row in table.itertuples(index=False)])


def test_a_size_can_be_text_and_a_threshold_is_round(tmp_path):
    samples = frame(lambda dtype, n, size: 10 + ((size == 2) != (n > 32 and dtype == "half")))
    heuristic = policybench.fit_heuristic(
        samples, ["dtype", "n"], present=lambda **_: {"cluster_size": 1}
    )
    assert heuristic.leaves["sizes"].str.contains("n > 48").any()
    assert heuristic(dtype="half", n=64) == {"cluster_size": 2} and not heuristic.confirmed
    assert heuristic(dtype="half", n=999) == {"cluster_size": 1}
    assert in_cpp(heuristic, ['"half", 64', '"half", 999', '"other", 64'], tmp_path) == [2, 0, 0]


def test_weights_count():
    samples = frame(lambda dtype, n, size: 10 + ((size == 2) != (n == 16)))
    heavy = samples.assign(weight=np.where(samples["n"] == 16, 100, 1))
    fits = [policybench.fit_heuristic(each, "n", most_leaves=1) for each in (samples, heavy)]
    assert [each(n=64)["cluster_size"] for each in fits] == [1, 2]


def test_a_stored_search_gives_one_that_is_unconfirmed(cli):
    folder = ROOT / "tests/data/format-2/tuned"
    assert "It is unconfirmed" in cli(f"show {folder}").stdout
    heuristic = policybench.fit_heuristic(folder)
    assert 0.15 < heuristic.gain[0] < 0.2 and len(heuristic.by_size) == 60


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sizes": "rows"}, "'rows' is unknown"),
        ({"sizes": "n", "present": lambda n: {"cluster_size": 4}}, "has no time"),
        ({"sizes": None}, "at least one column"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(policybench.UsageError, match=cause):
        policybench.fit_heuristic(frame(lambda *_: 1), **arguments)
