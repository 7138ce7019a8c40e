"""What keeps `compare` and `history` from a false alarm, and from a false pass."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import policybench
from policybench.model.measurement import Measurement
from tests.analysis.test_guards import ROUNDS, kernel_job, processes, run_of, samples, under


@pytest.fixture
def job(script):
    script()
    return kernel_job(cluster_size=[2, 4], policy="DEFAULT")


def compared(base, new):
    return policybench.compare(samples(DEFAULT=base), samples(DEFAULT=new)).iloc[0]


def ending(status, cause):
    """The cell with clusters of 4 ends so."""

    def edit(cell, seen):
        ended = Measurement(seen.cell, seen.replicate, status, cause, "a reason")
        return ended if cell.cluster_size == 4 else seen

    return edit


def test_sides_that_vary_unequally_get_welchs_interval():
    base, new = np.linspace(9.99, 10.01, 9), np.array([9.5, 10, 10.5])
    welch = stats.ttest_ind(new, base, equal_var=False).confidence_interval()
    row = compared(processes(*base), processes(*new))
    assert np.log(row["ratio_high"]) == pytest.approx(welch.high / 10)


def test_a_single_new_process_is_judged_by_the_spread_of_the_base():
    assert compared(processes(9.9, 10, 10, 10.1), processes(15))["status"] == "regressed"


def test_processes_that_agree_by_luck_raise_no_alarm():
    base, new = (processes(*[mean_us] * 3, scatter_us=4) for mean_us in (10, 11))
    assert compared(base, new)["status"] == "unclear"


@pytest.mark.parametrize(
    ("few", "many"), [((1, "A"), (1, "AB")), ((4, "A"), (40, "A"))], ids=["policies", "cells"]
)
def test_more_policies_or_very_many_cells_narrow_no_interval(few, many):
    def upper_bound(count, policies):
        times_us = dict.fromkeys(["DEFAULT", *policies[1:]], processes(9.9, 10.1))
        side = pd.concat([samples(grid=n + 1, **times_us) for n in range(count)])
        return policybench.compare(side, side)["ratio_high"].iloc[0]

    assert upper_bound(*many) == pytest.approx(upper_bound(*few))


@pytest.mark.parametrize(
    ("base", "new"),
    [
        ({"NEW": 9.85}, {"NEW": 9.75}),
        ({"NEW": 9}, {"NEW": 7}),
        ({"NEW": 9, "OTHER": 5}, {"NEW": 7}),
        ({"NEW": 9, "OTHER": 9.01, "SLOW": 12}, {"NEW": 9.01, "OTHER": 9, "SLOW": 15}),
    ],
    ids=["at the margin", "the same one", "one is not measured", "only a loser moved"],
)
def test_the_best_policy_has_not_changed_unless_another_has_clearly_taken_over(base, new):
    sides = (samples(DEFAULT=processes(10, 10, 10), **side) for side in (base, new))
    assert policybench.compare(*sides).winners.empty


def test_several_gpus_a_side_are_not_matched_by_guesswork():
    one = samples(DEFAULT=processes(10, 10))
    base = pd.concat([one.assign(gpu="A"), one.assign(gpu="B")])
    with pytest.raises(policybench.UsageError):
        policybench.compare(base, one.assign(gpu="C"), allow_mismatch=True)


def test_a_cell_that_can_no_longer_be_launched_fails_the_gate(job):
    new = run_of(job, under(20), edit=ending("skipped", "unlaunchable"))
    assert not policybench.compare(run_of(job, under(20)), new).passed


def test_a_new_cell_whose_rounds_were_all_lost_is_listed_and_fails_the_gate(job):
    base = run_of(kernel_job(cluster_size=2, policy="DEFAULT"), under(20))
    result = policybench.compare(base, run_of(job, under(20), edit=ending("failed", "lost")))
    assert set(result.query("fails")["cluster_size"]) == {4}


def test_a_throttled_base_gives_no_status_and_no_pass(job):
    base = run_of(job, under(30), edit=lambda cell, seen: replace(seen, status="throttled"))
    result = policybench.compare(base, run_of(job, under(20)))
    assert set(result["status"]) == {"unclear"} and result["fails"].all()
    assert set(base.warnings) <= {text.partition(": ")[2] for text in result.warnings}


def test_a_run_against_itself_passes_with_a_warning(job):
    run = run_of(job, under(20))
    result = policybench.compare(run, run)
    assert result.passed and len(result.warnings) > 2 * len(run.warnings)


def test_a_stall_is_no_regression(job):
    def with_a_stall(cell, seen):
        stalled = [[3000.0] * 2, *seen.times_us[1:]]
        return replace(seen, times_us=stalled) if seen.replicate == 0 else seen

    usual = under(20 + np.linspace(0, 0.01, ROUNDS))
    result = policybench.compare(run_of(job, usual), run_of(job, usual, edit=with_a_stall))
    assert set(result["status"]) == {"unchanged"} and "CONTROL" not in set(result["policy"])


def test_no_slowdown_under_the_threshold_is_said_to_be_detectable():
    assert compared(processes(10, 10, 10), processes(10, 10, 10))["detectable"] >= 0.05


def test_a_history_leaves_out_unfinished_runs_copies_and_throttled_cells(job):
    def throttled(cell, seen):
        return replace(seen, status="throttled") if cell.cluster_size == 4 else seen

    run_of(job, under(20), edit=throttled, folder=Path("runs/done"))
    unfinished = run_of(job, under(20), folder=Path("runs/unfinished"))
    (unfinished.path / "run.json").write_text(json.dumps(unfinished.meta | {"complete": False}))
    shutil.copytree("runs/done", "runs/done-copy")
    history = policybench.history("runs")
    assert len(history.runs) == 1 and set(history.times["cluster_size"]) == {2}
    assert "CONTROL" not in set(history.times["policy"])


def test_a_series_goes_on_when_its_settings_are_spelled_another_way(job):
    for name, params in {"a": {"m": 1, "n": 2}, "b": {"n": 2, "m": 1}}.items():
        kernel = {"code": "", "entry": "k", "grid": 64, "params": params}
        run_of(kernel_job(kernel=kernel, policy="DEFAULT"), under(20), folder=Path("runs", name))
    assert set(policybench.history("runs").times["series"].value_counts()) == {2}
