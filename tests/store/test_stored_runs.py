"""Runs that earlier releases stored must keep opening, and damaged ones must be named."""

import json
import shutil

import pandas as pd
import pytest

import policybench
from policybench.api.run import parts_of
from policybench.model.policy_table import read_table
from tests.drive import ROOT

STORED = ROOT / "tests/data/format-1"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "complete", tmp_path / "run")


def test_a_complete_run_of_format_1_opens_whole():
    run = policybench.load(STORED / "complete")
    then = pd.read_csv(STORED / "complete/summary.csv")
    assert run.complete and len(run.samples) == len(run.cells) * 4 * 5 * 32
    assert list(run.summary["verdict"]) == list(then["verdict"])
    assert list(run.summary["time_us"]) == pytest.approx(list(then["time_us"]), rel=1e-5)
    assert len(run.traces) and len(run.conditions) and len(run.explanations)
    assert run.conditions["timing_s"].isna().all()


def test_an_unfinished_run_of_format_1_opens_whole():
    run = policybench.load(STORED / "unfinished")
    lines = (STORED / "unfinished/journal.jsonl").read_bytes().count(b"\n") - 1
    assert not run.complete and "incomplete" in run.warnings[0]
    assert len(run.samples) == lines * 4 * 32 > 0 and len(run.placement)


def test_a_newer_format_asks_for_an_upgrade(run):
    meta = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(meta | {"format_version": 99}))
    with pytest.raises(policybench.UsageError, match="Upgrade policybench"):
        policybench.load(run)


def test_metadata_saved_again_on_windows_still_reads(run):
    path = run / "run.json"
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert policybench.load(path).complete


@pytest.mark.parametrize("name", ["run.json", "samples.parquet", "cells.parquet", "traces.parquet"])
@pytest.mark.parametrize("harm", ["truncated", "emptied", "foreign", "deleted"])
def test_a_damaged_file_is_named(run, cli, name, harm):
    path = run / name
    foreign = (
        b'{"a": 1}' if name == "run.json" else (ROOT / "results/reference/h100" / name).read_bytes()
    )
    path.write_bytes({"truncated": path.read_bytes()[:-40], "foreign": foreign}.get(harm, b""))
    if harm == "deleted":
        path.unlink()
    result = cli(f"show {run}")
    assert result.returncode == 2 and str(path) in result.stderr


def test_a_flipped_bit_is_noticed(run):
    content = bytearray((run / "samples.parquet").read_bytes())
    content[len(content) // 3] ^= 1
    (run / "samples.parquet").write_bytes(content)
    with pytest.raises(policybench.UsageError, match=r"samples\.parquet"):
        policybench.load(run)


@pytest.mark.parametrize("index", [0, 1], ids=["h100", "h200"])
def test_the_reference_runs(reference, index):
    run = reference.runs[index]
    assert sum(path.stat().st_size for path in run.path.rglob("*")) < 5_000_000
    assert (run.cells["status"] == "ok").sum() >= 500 and "failed" not in set(run.cells["status"])
    assert not run.control["verdict"].isin(["faster", "slower"]).any()
    assert (run.verdicts["verdict"] != "unclear").mean() >= 0.95

    predicted = policybench.predict(None, "1-16", "1-8", run=run).drop(columns=["blocks", "waves"])
    queried = run.placement.merge(run.cells[["cell", "cluster_size", "blocks_per_sm"]])
    assert len(queried.merge(predicted)) == len(queried)


@pytest.mark.parametrize("index", [0, 1], ids=["h100", "h200"])
def test_nine_in_ten_large_differences_are_explained(reference, index):
    explanations = reference.runs[index].explanations
    large = explanations[(explanations["ratio"] - 1).abs() > 0.1]
    assert (large["cause"] != "unexplained").mean() >= 0.9


def holds(whole, part):
    if not isinstance(part, dict):
        return not isinstance(part, str | int | float) or whole == part
    return all(holds(whole[key], part[key]) for key in part)


@pytest.mark.parametrize("file", sorted(STORED.parent.glob("format-*/*/run.json")))
def test_meta_is_all_of_run_json(file):
    assert holds(policybench.load(file).meta, json.loads(file.read_text()))


def test_metadata_of_the_wrong_type_is_named(run):
    meta = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(meta | {"gpu": meta["gpu"] | {"sm_count": "many"}}))
    with pytest.raises(policybench.UsageError, match=r"run\.json is not valid: .*gpu\.sm_count"):
        policybench.load(run)


@pytest.mark.parametrize(
    "name", ["1/tuned", "2/complete", "2/tuned", "2/verified", "1/watched", "2/watched"]
)
def test_each_kind_of_run_opens_whole(cli, tmp_path, name):
    folder = STORED.parent / f"format-{name}"
    run = policybench.load(folder)
    then = pd.read_csv(folder / "summary.csv")
    assert len(run.samples) == len(pd.read_parquet(folder / "samples.parquet"))
    assert set(run.summary) >= set(then) and len(run.summary) == len(then)
    if "watched" in name:
        assert parts_of(run)[0].policy_table == list(read_table(folder / "policies.toml"))
    else:
        assert list(run.summary["verdict"]) == list(then["verdict"].fillna(""))
        for column in ("time_us", "ratio_low"):
            assert list(run.summary[column]) == pytest.approx(list(then[column]), 1e-5, nan_ok=True)
    assert cli(f"report {folder} -o {tmp_path}/report.html").returncode == 0


def test_the_answers_in_runs_of_format_1_stand():
    tuned, watched = (policybench.load(STORED / name) for name in ("tuned", "watched"))
    assert list(tuned.tuned["verdict"]) == ["faster"] and tuned.search["present"].sum() == 1
    assert "Nothing to gain" in str(watched)
    # They were stored with a sweep's defaults, which say nothing of the program.
    assert set(watched.cells["l2"]) == set(watched.samples["neighbour"]) == {""}
