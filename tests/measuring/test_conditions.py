"""Neighbours and partitions, on a scripted GPU whose win is a loss beside a neighbour."""

import json
import re
from pathlib import Path

import pytest

import policybench
from tests.drive import ROOT
from tests.scripted import GROUPS


def test_conditions_stay_apart_and_the_worst_of_each_policy_is_given(script, sweep):
    script()
    run = policybench.load(sweep(neighbor="none,IDLE: 8", sms=["all", 64]).path)
    four = run.verdicts.query("policy == 'LOAD_BALANCING' and cluster_size == 4")
    assert list(four["verdict"]) == ["faster", "faster", "slower", "slower"]
    assert list(four["blocks"]) == [264, 128, 264, 128] and set(run.cells["sm_count"]) == {132, 64}
    held = run.samples.query("round == 1").groupby("neighbour")["held_sms"].unique().map(list)
    assert held.to_dict() == {"none": [""], "idle:8": ["1,2,3,4,5,6,7,8"]}

    cases = run.worst_cases.set_index(["cluster_size", "policy"])
    assert (
        cases.loc[4, "worst"].round(1).tolist() == [1.4, 1.4, 1.1]
        and not cases.loc[4, "safe"].any()
    )
    assert cases.loc[2, "safe"].all() and cases.loc[16, "safe"].tolist() == [True, True, False]
    assert "for 1 of 3 launches. For 1, no policy is. For 1, DEFAULT or SPREAD is." in str(run)
    assert re.search(r"its worst is with\s+fma .* neighbour idle:8", str(run))
    crowded = run.placement.merge(run.cells).query("neighbour != 'none' and sm_count == 132")
    assert crowded["resident_blocks"].max() <= 2 * 124


def test_older_runs_read_as_alone_on_the_whole_gpu(script, sweep, cli):
    for name in ("complete", "unfinished"):
        old = policybench.load(ROOT / "tests/data/format-1" / name)
        for table in (old.cells, old.samples, old.summary):
            assert set(table["neighbour"]) == {"none"} and table["sms"].isna().all()
    script()
    sweep(out="alone"), sweep(out="part", sms=64)
    assert "different partition sizes (all against 64)" in cli("compare alone part").stderr
    for line in ("compare alone part", "compare part alone"):
        assert "9 unchanged" in cli(f"{line} --allow-mismatch").stdout


@pytest.mark.parametrize("flags", ["--neighbour busy:4", "--neighbor idle:0", "--sms 0", "--sms x"])
def test_bad_values_are_refused(cli, flags):
    result = cli(f"sweep --dry-run {flags}")
    assert result.returncode == 2 and ("idle:N" in result.stderr or "or all" in result.stderr)


def test_predict_takes_both(cli):
    line = f"predict --sm-groups {','.join(map(str, GROUPS))} --cluster-size 4 --blocks-per-sm 2"
    rows = json.loads(cli(f"{line} --neighbor idle:16 --sms all,60 --format json").stdout)
    assert [row["blocks"] for row in rows] == [264] * 3 + [128] * 3
    assert all(row["most_resident_blocks"] <= 2 * (132 - 16) and row["waves"] == 2 for row in rows)
    assert "neighbour idle:16" in cli(f"{line} --neighbour idle:16").stdout
    assert "leaves none" in cli(f"{line} --neighbour idle:64 --sms 64").stderr


@pytest.mark.parametrize("card", ["h100", "h200"])
def test_the_recorded_contended_runs_are_clear_and_their_controls_right(card):
    run = policybench.load(Path(__file__).parents[2] / "results/contended" / card)
    assert run.complete and set(run.cells["status"]) == {"ok"}
    assert (run.verdicts["verdict"] != "unclear").mean() >= 0.9
    assert set(run.control["verdict"]) <= {"same", "unclear"}
    safe = run.worst_cases.query("safe")
    assert list(safe["policy"]) == ["LOAD_BALANCING"] * {"h100": 7, "h200": 8}[card]
    assert set(safe["conditions"]) == {9}
