"""Ranges and patterns, graphs that are edited under a table, and what `apply` reports."""

import json
from dataclasses import replace

import pytest

from policybench.errors import UsageError
from policybench.model.policy_table import read_table, table_text
from tests.drive import finish, start
from tests.programs.test_apply import preloaded, rule


@pytest.fixture
def table(tmp_path):
    def written(*rules):
        (tmp_path / "table.toml").write_text(table_text(rules))
        return tmp_path / "table.toml"

    return written


def applied(build, path, steps):
    result = finish(start({}, "apply", path, "--", build.program, *steps.split()))
    return json.loads(result.stdout or "{}"), result.stderr


def test_a_range_covers_its_ends_and_nothing_beyond(build, table):
    path = table(rule(40, last=80))
    assert '["40-80", 1, 1]' in path.read_text() and read_table(path) == [rule(40, last=80)]
    assert preloaded(build, "steps=100 ever-new", TABLE=path)[0]["policies"] == [0, 89, 11, 0]


@pytest.mark.parametrize(
    "pattern", ["gemm", "*", "g*", "*m", "*em*", "g*m*m", "**gemm**", "gem", "*e", "g*x*", "GEMM"]
)
def test_python_and_the_library_match_a_pattern_alike(build, table, pattern):
    changed = preloaded(build, "wins", TABLE=table(rule(symbol=pattern)))[0]["policies"][2]
    assert changed == 180 * rule(symbol=pattern).names("gemm")
    assert bool(changed) == (pattern not in ("gem", "*e", "g*x*", "GEMM"))


def test_two_patterns_that_disagree_on_a_launch_leave_it_alone(build, table):
    path = table(rule(symbol="g*"), rule(policy="DEFAULT", symbol="*m"))
    seen, said = preloaded(build, "wins", TABLE=path)
    assert seen["policies"] == [0, 180, 0, 0] and "launch 1 and launch 2" in said


def test_rules_that_overlap_or_run_backward_are_refused_by_name(table):
    with pytest.raises(UsageError, match=r"launch 1 \(gemm, 252 to 288 blocks.*launch 2 \(gemm"):
        read_table(table(rule(252, last=288), rule(288, "SPREAD")))
    with pytest.raises(UsageError, match=r'launch 1, grid: the range "288-252" runs backward'):
        read_table(table(rule(288, last=252)))


def test_safety_is_decided_for_each_launch_of_a_range(build, table):
    seen, _ = preloaded(build, "small tight", TABLE=table(rule(4, "SPREAD", last=400)))
    assert seen["policies"] == [0, 180, 180, 0] and not seen["crowded"]


def test_the_capacity_is_that_of_the_launch_with_its_carve_out(build, table):
    seen, said = preloaded(build, "carveout", TABLE=table(rule(128, "SPREAD")))
    assert seen["policies"] == [0, 0, 180, 0] and "may_wait" in said


@pytest.mark.parametrize("steps", ["sets", "sets-by-kernel"])
def test_an_attribute_that_is_set_before_every_launch_is_all_that_is_read_again(
    build, table, steps
):
    seen, _ = preloaded(build, steps, TABLE=table(rule()))
    assert seen["policies"] == [0, 600, 600, 0] and seen["questions"] < 600 + 20


@pytest.mark.parametrize("steps", ["sets", "sets-by-kernel"])
def test_the_driver_is_asked_only_once_about_a_launch_that_no_rule_covers(build, table, steps):
    seen, _ = preloaded(build, steps, TABLE=table(rule(300)))
    assert seen["policies"] == [0, 1200, 0, 0] and seen["questions"] < 20


@pytest.mark.parametrize(
    ("steps", "covering"),
    [
        ("ties wins", rule()),
        ("plain gets-clusters plain", rule(symbol="plain")),
        ("plain gets-clusters-by-kernel plain", rule(symbol="plain")),
        ("wins reloaded wins", rule(symbol="reloaded")),
        ("wins second-gpu wins", rule(gpu="Another GPU")),
    ],
)
def test_a_launch_that_no_rule_covered_is_changed_once_one_does(
    build, table, monkeypatch, steps, covering
):
    monkeypatch.setenv("STAND_IN", "two-models")
    seen, said = applied(build, table(covering), steps)
    assert seen["policies"][2] == 180 and "changed 180 launches" in said


@pytest.mark.parametrize("steps", ["edits", "updates"])
@pytest.mark.parametrize(("first", "last", "grids"), [(264, None, 1), (200, 248, 2), (200, 264, 3)])
def test_each_launch_of_an_edited_graph_gets_its_own_rule(build, table, steps, first, last, grids):
    seen, said = applied(build, table(rule(first, last=last)), f"steps=50 {steps}")
    assert seen["policies"] == [0, 150 - 50 * grids, 50 * grids, 0] and seen["work"] == 50 * 21 + 1
    assert f"changed {50 * grids} launches" in said and not seen["executables"]


@pytest.mark.parametrize("steps", ["tight-edits", "tight-updates"])
@pytest.mark.parametrize(("driver", "changed"), [("", 50), ("one-executable", 0)])
def test_a_graph_that_is_edited_to_a_tight_grid_is_never_spread(
    build, table, monkeypatch, steps, driver, changed
):
    monkeypatch.setenv("STAND_IN", driver)
    seen, _ = applied(build, table(rule(200, "SPREAD", last=264)), f"steps=50 {steps}")
    assert seen["policies"][1] == changed and not seen["crowded"]


def test_apply_counts_each_rules_launches_and_explains_those_with_none(build, table):
    path = table(
        rule(),
        rule(300, last=320),
        rule(256, "SPREAD"),
        rule(64),
        rule(symbol="_Z4gemmPf"),
        rule(gpu="Another GPU"),
        rule(260, last=268),
    )
    lines = applied(build, path, "wins graph tight small quits")[1].splitlines()
    assert lines[0] == "policybench: The table changed 720 launches, by 1 of 7 rules."
    for line, text in zip(
        lines[1:],
        [
            "1. gemm, 264 blocks: LOAD_BALANCING: 720 launches",
            "300 to 320 blocks: LOAD_BALANCING: none. Its kernel's nearest launch had grid 264,",
            "add independent_blocks = true",
            "asks for that policy already",
            "No kernel has its symbol. The nearest launch was of gemm,",
            "it is for Another GPU, not Stand-in GPU",
            "an earlier rule covers its launches",
        ],
        strict=True,
    ):
        assert text in line


def test_the_counts_of_a_killed_program_are_lower_bounds(build, table):
    assert "at least 180 launches" in applied(build, table(rule()), "wins pause killed")[1]


def test_a_table_goes_on_in_bounded_memory_whatever_the_number_of_shapes(build, table):
    steps = "steps=60000 ever-new memory steps=300000 ever-new memory wins"
    seen, said = preloaded(build, steps, TABLE=table(rule(4, last=2_000_000)))
    early_kb, late_kb = (int(line.split()[1]) for line in said.splitlines() if "VmRSS" in line)
    assert seen["policies"] == [0, 0, 360_180, 0] and late_kb < early_kb + 2000


def test_a_rule_for_independent_blocks_does_not_follow_an_edit_beyond_its_grid(
    build, table, monkeypatch
):
    monkeypatch.setenv("STAND_IN", "device-updatable")
    spread = replace(rule(264, "SPREAD"), independent_blocks=True)
    assert not applied(build, table(spread), "steps=50 tight-edits")[0]["crowded"]
    _, said = applied(build, table(rule(264)), "steps=50 edits")
    assert "no longer counted" in said and "changed nothing" not in said
