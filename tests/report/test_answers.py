"""What a sweep of a user's own code advises is borne out by what it measured."""

import json
from dataclasses import replace

import pandas as pd
import pytest

import policybench
from policybench import plots
from policybench.analysis.rules import SKIP, with_waves_saved
from policybench.api.run import as_run, parts_of
from policybench.report.presenters.base import presenter_of
from policybench.report.text.export import to_csv, to_json
from policybench.report.text.policy_rules import rule_lines
from policybench.report.text.views import verdict_words

KERNEL = {"name": "k", "code": "__global__ void k() {}", "entry": "k", "args": {}, "bytes": 1000}


@pytest.fixture
def swept(script, sweep):
    def run(lines=(), **settings):
        script(**dict(lines))
        return sweep(**{"kernel": KERNEL, "cluster_size": [2, 4], **settings})

    return run


def test_a_launch_that_failed_under_other_conditions_is_not_the_best(swept):
    (results,) = parts_of(swept(l2=["warm", "flushed"]))
    assert set(results.best["cluster_size"]) == {4}
    cells = results.tables.cells.copy()
    cells.loc[(cells["cluster_size"] == 4) & (cells["l2"] == "flushed"), "status"] = "failed"
    results = replace(results, tables=replace(results.tables, cells=cells))
    assert set(results.best["cluster_size"]) == {2}


def test_a_tie_is_not_led_by_a_launch_that_may_be_slower(swept):
    run = swept({"shapes": True, "noise_us": 1}, cluster_size=[1, 2, 4, 8], blocks_per_sm=[1, 2, 4])
    headline = next(line for line in str(run).splitlines() if line.startswith("Best"))
    assert f"{run.summary['time_us'].min():.1f} us" in headline


def test_a_policy_with_unclear_gains_is_not_dismissed(swept):
    rows = with_waves_saved(parts_of(swept())[0]).query("policy == 'LOAD_BALANCING'")
    rows = rows.assign(verdict=rows["verdict"].replace("faster", "unclear"))
    assert SKIP not in [line.kind for line in rule_lines(rows, lambda text, _: text)]


def test_a_throttled_ratio_is_not_given_as_an_answer(swept):
    conditions = {"sm_clock_mhz": 900, "throttle_reasons": "hw_thermal_slowdown"}
    run = swept({"gain": 0.08, "conditions": conditions})
    assert set(verdict_words(run.verdicts)) == {"unclear"}


def test_parameters_keep_their_values_in_exports_and_choose_a_plot(swept):
    params = {"eps": [1e-5, 1e-12], "mode": ["row-major", "col"], "rate": 1234567.5}
    run = swept(kernel={**KERNEL, "params": params})
    other = swept(kernel={**KERNEL, "params": {"n": [2**24, 2**24 + 1]}})
    both = as_run([run, other]).summary
    assert ",1234567.5" in to_csv(both) and f",{2**24 + 1}" in to_csv(both)
    assert set(pd.DataFrame(json.loads(to_json(run.summary)))["eps"]) == {1e-5, 1e-12}
    assert len(plots.heatmap(run, eps=1e-5, mode="row-major").axes) < len(plots.heatmap(run).axes)


def test_the_command_for_a_cell_names_its_kernel(swept):
    second = {**KERNEL, "name": "second", "params": {"shape": [{"text": "4-8"}]}}
    (results,) = parts_of(swept(kernel=[KERNEL, second], cluster_size=4))
    commands = map(presenter_of(results).command_for_cell, results.tables.cells.itertuples())
    assert ["--kernel=k " in command for command in commands] == [True, False]


def test_runs_that_are_not_stored_are_not_pooled(script):
    script()
    runs = [policybench.measure(lambda: [("gemm", 4)], name="f") for _ in range(2)]
    assert as_run(runs).verdicts["gpu"].nunique() == 2


def test_a_table_keeps_the_word_that_blocks_are_independent(script):
    script()
    run = policybench.measure(lambda: [("gemm", 4)], name="f", independent_blocks=True)
    assert [rule.independent_blocks for rule in parts_of(run)[0].policy_table] == [True]


def test_explain_lists_only_the_largest_differences_unless_asked(swept, cli):
    swept(kernel="fma", cluster_size=[4, 16], waves=[1, 2, 3, 4, 5], out="run")
    counts = [cli(f"explain run {flag}").stdout.count("Cell ") for flag in ("", "--all")]
    assert counts == [8, 10]
