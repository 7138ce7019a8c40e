"""`tune` from end to end, on the scripted GPU. There a cluster of 4 with 512 threads is best."""

import json
import shlex

import numpy as np
import pytest

import policybench
from policybench.api.run import parts_of
from policybench.report.presenters.base import presenter_of
from policybench.store.writer import RunWriter

KERNEL = {
    "code": "__global__ void mine(float* y) {}",
    "entry": "mine",
    "args": {"y": {"dtype": "float32", "shape": 8}},
}
FEW = {"cluster_size": [2, 4], "blocks_per_sm": 2, "block_size": [256, 512], "waves": 1}
NOW = {"cluster_size": 4, "blocks_per_sm": 2, "block_size": 256, "waves": 1}
FACTORY = """
def make(tile=32, ctas=1, share=1):
    return lambda: [("matmul", ctas * (ctas > 1))]
"""


@pytest.fixture
def tune(script):
    script(shapes=True)
    return lambda **given: policybench.tune(**{"replicates": 2, "seed": 1, **given}, progress=False)


def own(**params):
    return {**KERNEL, "params": params, "tunable": [n for n in params if n != "n"]}


def test_it_finds_the_best_of_thousands_and_its_gain_from_fresh_samples(tune):
    run = tune(kernel="rmsnorm", present=NOW, out="run")
    (best,) = run.tuned.to_dict("records")
    assert (best["cluster_size"], best["blocks_per_sm"], best["block_size"]) == (4, 2, 512)
    assert (best["policy"], best["verdict"]) == ("LOAD_BALANCING", "faster")
    assert best["ratio_low"] < 20 / 44 + 0.002 and best["ratio_high"] > 20 / 44 - 0.002
    own_samples = run.samples.query("cell == @best['cell'] and policy == 'LOAD_BALANCING'")
    assert best["time_us"] == pytest.approx(own_samples["time_us"].mean())
    assert "needs another wave for its last 16" in best["why"]

    search = run.search
    assert len(search) > 2000 and len(run.cells) <= 7 and search["present"].sum() == 1
    assert search["samples"].sum() < 3 * len(search)
    full_wave = search.query("cluster_size == 4 and blocks_per_sm == 2 and grid == 62")
    assert len(full_wave) and "none" in set(search["cluster_shape"])
    assert (run.best["time_us"] < 20.5).all() and run.best.iloc[0]["cell"] == best["cell"]
    text = str(policybench.load("run"))
    assert text == str(run) and "SchedulingPolicyLoadBalancing" in text
    assert f"That saves {1 - best['ratio']:.0%}" in text


def test_a_present_launch_that_is_the_best_is_kept(tune):
    present = {**NOW, "block_size": 512, "policy": "load_balancing"}
    text = str(tune(kernel="rmsnorm", present=present, **FEW))
    assert "Nothing to gain" in text and "cudaLaunchKernelEx" not in text
    assert "No other cluster size" not in text


def test_nothing_to_gain_is_not_said_of_cluster_sizes_that_could_not_launch(tune, script):
    script(shapes=True, troubles={"rmsnorm": "only_in_fours"})
    present = {**NOW, "block_size": 512, "policy": "load_balancing"}
    text = " ".join(str(tune(kernel="rmsnorm", present=present, **FEW)).split())
    assert "at its cluster size: the present launch is the best" in text
    assert "No other cluster size was measured. For cluster 2" in text and "dims__ of 4" in text


def test_a_launch_that_does_less_work_cannot_win(tune):
    run = tune(kernel=own(share=[0.5, 1]), present={**NOW, "share": 1}, **FEW)
    assert list(run.tuned["params"]) == ["share=1"]
    assert set(run.search.query("params == 'share=0.5'")["outcome"]) <= {"failed", "lost"}
    assert "values are wrong" in str(run)


def test_the_headline_tells_of_a_quicker_launch_whose_result_differed(tune):
    present = {**NOW, "block_size": 512, "policy": "load_balancing", "share": 1}
    text = " ".join(str(tune(kernel=own(share=[0.5, 1]), present=present, **FEW)).split())
    assert "among those that gave the right result" in text
    assert "A quicker launch was dropped: share=0.5" in text


def test_with_nothing_to_say_which_result_is_right_a_disagreement_is_refused(tune, tmp_path):
    with pytest.raises(policybench.UsageError, match=r"(?s)disagree.*share=0\.5.*--present"):
        tune(kernel=own(share=[0.5, 1]), out="run", **FEW)
    assert not (tmp_path / "run").exists()


def test_each_problem_gets_its_answer_and_on_request_one_serves_all(tune):
    kernel = {**KERNEL, "params": {"n": [16, 256], "tile": [16, 64, 256]}}
    run = tune(kernel=kernel, tunable=np.array(["tile", "TILE"]), worst_case=True, **FEW)
    assert sorted(run.tuned["params"]) == ["n=16 tile=16", "n=256 tile=256"]
    assert sorted(run.safest["params"]) == ["n=16 tile=64", "n=256 tile=64"]
    assert run.safest["worst"].iloc[0] == pytest.approx(1.2, abs=0.01)
    assert "Best worst case for mine: tile=64, cluster 4" in str(run)


def test_a_target_is_tuned_against_its_defaults(tune, cli, tmp_path):
    (tmp_path / "f.py").write_text(FACTORY)
    flags = "--param tile=32,64 --param ctas=1,4 --param share=0.5,1 --tunable tile,ctas,share"
    done = cli(f"tune --target f.py:make {flags} --replicates 2 --out run")
    assert done.returncode == 0 and "make(tile=64, ctas=4, share=1)" in done.stdout
    assert "policybench apply run/policies.toml" in done.stdout
    first = policybench.load("run")
    assert list(first.search.query("present")["params"]) == ["tile=32 ctas=1 share=1 node=all"]
    command = shlex.split(presenter_of(parts_of(first)[0]).reproduction().command)
    assert cli(shlex.join([*command[3:], "--out", "again"])).returncode == 0
    again = policybench.load("again")
    assert all(again.meta[key] == first.meta[key] for key in ("spec", "tuning"))


@pytest.mark.parametrize(("method", "calls"), [("note", 4), ("append", 3)])
def test_it_resumes_from_the_search_or_the_final(script, cli, monkeypatch, tmp_path, method, calls):
    script(shapes=True)
    write, made = getattr(RunWriter, method), []

    def until_the_disk_is_full(writer, *arguments, **notes):
        made.append(arguments)
        if len(made) == calls:
            raise OSError(28, "No space left on device")
        write(writer, *arguments, **notes)

    monkeypatch.setattr(RunWriter, method, until_the_disk_is_full)
    line = "tune --kernel gemv --cluster-size 2,4 --blocks-per-sm 2 --waves 1 --replicates 2"
    assert cli(f"{line} --present cluster_size=2,block_size=128 --out run").returncode == 1
    shown = cli("show run")
    assert shown.returncode == 0 and "incomplete" in shown.stdout
    journal = [*map(json.loads, (tmp_path / "run/journal.jsonl").read_text().splitlines())]
    done = cli("tune --resume run")
    assert done.returncode == 0 and "cluster 4, 2 blocks/SM, 512 threads" in done.stdout
    run = policybench.load("run")
    assert run.complete and set(run.cells["status"]) == {"ok"} and len(journal) > 3
    assert not run.samples.duplicated(["cell", "policy", "replicate", "round"]).any()


def test_a_budget_cuts_the_search_and_says_so(script):
    script(shapes=True, cell_s=0.01)
    run = policybench.tune(kernel="gemv", budget=5, replicates=2, rounds=4, progress=False)
    assert (run.search["outcome"] == "untried").mean() > 0.5 and len(run.tuned) == 1
    assert run.meta["measuring_s"] < 12 and "among those tried" in str(run)


def test_a_crash_costs_its_own_candidates_only(script):
    script(shapes=True, troubles={"gemv": "crash@2"})
    settings = {**FEW, "block_size": 512, "replicates": 1, "progress": False}
    run = policybench.tune(kernel="gemv", **settings)
    assert set(run.search.query("cluster_size == 2")["outcome"]) == {"failed"}
    assert list(run.tuned["cluster_size"]) == [4]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Name what to tune"),
        ("--kernel barrier", "Use sweep"),
        ("--kernel gemv --tunable rows", "set how much work it does"),
        ("--kernel gemv --tunable tile", "'tile' is unknown"),
        ("--kernel gemv --present cluster_size=4", "Also give its block_size, grid"),
        ("--kernel gemv --present cluster=4", "Did you mean cluster_size"),
        ("--kernel gemv --present waves=1,grid=4", "not both"),
        ("--kernel gemv --present 4", "has no '='"),
        ("--kernel gemv --budget soon", "budget"),
        (
            "--kernel gemv --present 'cluster_size=4 grid=9 block_size=512 blocks_per_sm=8'",
            "threads",
        ),
        ("--resume run --budget 5", "cannot be used with budget"),
    ],
)
def test_bad_input_names_the_fix(script, cli, tmp_path, flags, message):
    script(shapes=True)
    done = cli(f"tune {flags}")
    assert done.returncode == 2 and message in done.stderr and "resume" not in done.stdout
    assert not list(tmp_path.rglob("run.json"))


def test_one_spec_serves_sweep_too(script):
    script()
    spec = {"kernel": "fma", **FEW, "cluster_size": ["none", 4], "present": NOW, "budget": 9}
    run = policybench.sweep(spec, replicates=1, progress=False)
    assert set(run.cells["cluster_shape"]) == {"none", "4"}
    with pytest.raises(policybench.UsageError, match="Only a run of tune"):
        _ = run.tuned


def test_a_first_candidate_that_is_wrong_under_one_policy_is_no_reference(script):
    script(shapes=True, troubles={"mine": "wrong_result@4"})
    given = {**FEW, "block_size": 512, "replicates": 1, "progress": False}
    run = policybench.tune(kernel=KERNEL, seed=5, **given)
    assert list(run.tuned["cluster_size"]) == [2]


def test_a_reference_that_fails_in_the_final_is_named_and_costs_no_finalist(script, monkeypatch):
    script(shapes=True)
    note = RunWriter.note

    def then_interrupted(*arguments, **notes):
        note(*arguments, **notes)
        if "finalists" in notes:
            raise KeyboardInterrupt

    monkeypatch.setattr(RunWriter, "note", then_interrupted)
    given = {**FEW, "replicates": 1, "budget": 30, "out": "run", "progress": False}
    kernel = {**own(tile=[32, 64]), "defines": {"TILE": "{tile}"}}
    with pytest.raises(KeyboardInterrupt):
        policybench.tune(kernel=kernel, present={**NOW, "cluster_size": 8, "tile": 32}, **given)
    script(shapes=True, troubles={"mine": "fault@8"})
    with pytest.raises(policybench.PolicybenchError, match="checked against ran at first"):
        policybench.tune(resume="run", progress=False)
    script(shapes=True)
    monkeypatch.setattr("policybench.tuning.candidates._COMPILE_SHARE_OF_BUDGET", 0)
    (best,) = policybench.tune(resume="run", progress=False).tuned.itertuples()
    assert best.params == "tile=64" and "also has tile=64" in best.why


def test_a_worst_case_whose_grid_follows_the_partition_says_so(tune):
    given = {**FEW, "cluster_size": 2, "sms": [64, 132], "replicates": 1}
    assert "Its grid depends on the conditions" in str(
        tune(kernel="gemv", worst_case=True, **given)
    )


def test_each_problem_can_have_its_own_present_launch(tune):
    present = [{**NOW, "n": 1}, {**NOW, "n": 2, "cluster_size": 2}]
    run = tune(kernel=own(n=[1, 2]), present=present, **FEW)
    marked = run.search.query("present")
    assert dict(zip(marked["params"], marked["cluster_size"], strict=True)) == {"n=1": 4, "n=2": 2}
    with pytest.raises(policybench.UsageError, match="present"):
        tune(kernel=own(n=[1, 2]), present=[present[0], {**present[0], "block_size": 512}], **FEW)
