"""`verify`, on the stand-in's program, whose clock shows what a table does."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import policybench
from policybench.model.policy_table import table_text
from policybench.programs.kinds import Verification
from policybench.programs.verify.judge import outcome
from policybench.programs.verify.sequential import looks
from tests.programs.test_apply import rule

METRIC = r"""--metric '"elapsed_us": (\d+)'"""


@pytest.fixture
def verify(build, cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(flags, command="{} wins", rules=None):
        Path("table.toml").write_text(table_text([rule()] if rules is None else rules))
        return cli(f"verify table.toml {flags} -- {command.format(build.program)}")

    return run


def test_a_gain_is_confirmed_at_the_first_look_and_every_command_reads_the_run(verify, cli):
    done = verify(f"{METRIC} --out run")
    assert done.returncode == 0 and "faster: its figure falls by 29.9%" in done.stdout
    run = policybench.load("run")
    (row,) = run.verified.itertuples()
    assert (
        row.ratio_low < row.after / row.before < row.ratio_high and len(run.pairs) == row.pairs == 5
    )
    assert list(run.verdicts["verdict"]) == list(policybench.verdicts(run)["verdict"]) == ["faster"]
    assert cli("show run").stdout == done.stdout and list(run.best["policy"]) == ["TABLE"]
    for line in (
        "report run",
        "show run --all",
        "show run --format csv",
        "explain run",
        "history .",
    ):
        assert cli(line).returncode == 0, line
    assert "falls by 29.9%" in Path("report.html").read_text()
    assert Path("run/policies.toml").read_text() == Path("table.toml").read_text()


def test_the_answer_fits_30_lines_of_80_columns_and_has_a_picture_in_a_notebook(
    verify, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "80")
    lines = verify(f"{METRIC} --out run").stdout.splitlines()
    assert 0 < len(lines) <= 30 and max(map(len, lines)) <= 80
    assert "<circle" in policybench.load("run")._repr_html_()


def test_a_table_that_slows_the_program_fails(verify):
    done = verify(f"{METRIC} --format json", "{} steals")
    assert done.returncode == 1 and json.loads(done.stdout)["verdict"] == "slower"
    assert verify(f"{METRIC} --higher-is-better").returncode == 1
    assert verify(f"{METRIC} --higher-is-better", "{} steals").returncode == 0


def test_markdown_keeps_the_command_as_text(verify, cli):
    text = verify(f"{METRIC} --format markdown --out run", "{} wins '<b>|@you'").stdout
    assert cli("show run --format markdown").stdout == text
    assert "| before | after |" in text and "<b>" not in text and "@you" not in text


def test_wall_time_is_the_default_and_runs_is_the_limit(build, tmp_path):
    (table := tmp_path / "t.toml").write_text(table_text([rule()]))
    run = policybench.verify(table, [build.program, "wins"], runs=3, out=tmp_path / "run")
    assert list(run.pairs["before"]) == list(run.pairs["before_wall_s"]) and len(run.pairs) == 3
    assert "Wall time in seconds" in str(run)


@pytest.mark.parametrize(
    ("flags", "command", "message"),
    [
        ("", "{} ties", "changed no launch"),
        ("", "{} wins killed", "status 137 without the table"),
        ("", "sh -c '{} wins; echo oops; test -z \"$POLICYBENCH_TABLE\"'", "with the table"),
        ("--metric 'took (.*)'", "{} wins", "has no match"),
        ("--metric '(policies)'", "{} wins", "not a number above 0"),
        ("--metric 'waits.: (0)'", "{} wins", "not a number above 0"),
        ("--metric '('", "{} wins", "not a regular expression"),
        ("--metric '(a)(b)'", "{} wins", "one group"),
        ("--higher-is-better", "{} wins", "needs --metric"),
        ("--runs 1", "{} wins", "runs: '1'"),
        ("", "no-such-program", "Cannot run"),
        ("", "", "a program and its arguments"),
    ],
)
def test_what_cannot_be_judged_gets_an_error_and_no_verdict(verify, flags, command, message):
    done = verify(flags, command)
    assert done.returncode == 2 and message in done.stderr and not done.stdout
    assert not list(Path().glob("results/*"))


def test_a_launch_that_is_left_alone_does_not_count_as_changed(verify):
    done = verify("", "{} tight", [rule(256, "SPREAD")])
    assert done.returncode == 2 and "independent_blocks" in done.stderr


def test_a_figure_that_is_printed_too_coarsely_is_not_called_the_same(verify):
    program = f"sh -c '{{}} wins; {sys.executable} -S -c \"print(1.2)\"'"
    assert "unclear after 5 pairs" in verify("--metric '^([0-9.]+)$' --runs 5", program).stdout


def test_stopping_early_keeps_the_interval_honest():
    rng, settings, misses = np.random.default_rng(0), Verification((), None, False, 20), 0
    for _ in range(400):
        pairs = pd.DataFrame(rng.lognormal(0, 0.02, (20, 2)), columns=["before", "after"])
        seen = (outcome(pairs[:count].assign(resolution=0), settings, 0) for count in looks(20))
        misses += any(each["verdict"] != "unclear" for each in seen)
    assert misses <= 0.06 * 400


def test_a_table_that_the_shell_already_applies_is_no_part_of_the_baseline(
    build, verify, monkeypatch
):
    monkeypatch.setenv("LD_PRELOAD", str(build.library))
    monkeypatch.setenv("POLICYBENCH_TABLE", "table.toml")
    assert verify(METRIC, "{} steals").returncode == 1


def test_figures_that_are_one_last_digit_apart_give_no_verdict():
    pairs = pd.DataFrame({"before": [10.0] * 20, "after": 11.0, "resolution": 1.0})
    assert outcome(pairs, Verification((), "", False, 20), 0.005)["verdict"] == "unclear"


def test_an_argument_need_not_be_utf_8(verify):
    assert verify(f"{METRIC} --runs 2", "{} wins caf\udce9").returncode == 0
