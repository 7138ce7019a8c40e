"""Screens fit a narrow terminal, and a notebook and an export have what they leave out."""

import io
import re
import shlex

import pandas as pd
import pytest

import policybench
from policybench.api.run import parts_of
from policybench.errors import UsageError
from policybench.report.text.blocks import Block, as_text
from policybench.report.text.views import intervals
from tests.drive import ROOT

PROGRAMS = ROOT / "results/programs"
FLASHINFER = PROGRAMS / "flashinfer/watch"
TUNED = ROOT / "tests/data/format-1/tuned"
RUNS = [
    *sorted(path.parent for path in PROGRAMS.glob("*/*/run.json")),
    *(ROOT / "results" / name for name in ("reference", "reference/h100", "contended/h100")),
    TUNED,
]


@pytest.mark.parametrize("path", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_the_usual_answer_fits_30_lines_of_80_columns(cli, monkeypatch, path):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(path)
    lines = cli("show .").stdout.splitlines()
    assert len(lines) <= 30 and max(map(len, lines)) <= 80


def test_advice_beside_plain_launches_speaks_only_of_those_with_clusters():
    text = " ".join(str(policybench.load(ROOT / "results/cluster-of-1")).split())
    assert "Use LOAD_BALANCING for every cluster launch here. Faster in all 3 cells." in text


def test_the_gain_that_watch_claimed_is_what_the_programs_own_timer_showed():
    watched, verified = (
        policybench.load(PROGRAMS / "flashinfer-batch-64" / name) for name in ("watch", "verify")
    )
    (claimed,), (ratio,) = parts_of(watched), verified.verified["ratio"]
    assert claimed.saving.share == pytest.approx(1 - ratio, abs=0.01)


def test_a_long_command_is_broken_as_a_shell_allows():
    words = ["policybench", "verify", "--metric", "a  b c" * 9, "--", *["word"] * 30]
    text = as_text([Block(shlex.join(words), "code")], 80)
    assert shlex.split(text.replace("\\\n", "")) == words and max(map(len, text.split("\n"))) <= 80


def test_a_watched_run_is_exported_with_whole_names(cli):
    table = pd.read_csv(io.StringIO(cli(f"show {PROGRAMS}/flashinfer/watch --format csv").stdout))
    assert table["symbol"].str.len().max() > 100 and "gains" in set(table["finding"])
    assert "SPREAD" not in set(table["policy"])  # it was never timed


def test_a_watch_a_search_and_a_sweep_each_have_their_picture_in_a_notebook():
    for path in PROGRAMS / "quack/watch", TUNED, RUNS[-3]:
        assert "<circle" in policybench.load(path)._repr_html_()


def test_the_plots_of_a_program_and_of_a_search():
    plots, watched = policybench.plots, policybench.load(PROGRAMS / "flashinfer/watch")
    (bars,), (bands, *_) = plots.time_by_kernel(watched).axes, plots.bands(watched, "TOPK").axes
    assert "fast_topk" in bars.get_yticklabels()[0].get_text() and bands.patches
    assert plots.search(TUNED).axes[0].collections
    with pytest.raises(UsageError, match="needs a run of tune"):
        plots.search(watched)


def test_a_table_that_is_too_wide_keeps_every_figure_and_word_whole(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text, verdicts = cli(f"show {TUNED} --all").stdout, policybench.load(TUNED).verdicts
    listed = text.partition("All verdicts")[2].partition("Best for")[0].replace(";", " ").split()
    assert listed.count("LOAD_BALANCING") == listed.count("SPREAD") == len(verdicts) / 2
    assert set(intervals(verdicts)) <= set(listed) and max(map(len, text.splitlines())) <= 80
    assert re.search(r"winner .* 792 ", text)


def test_a_crowded_screen_keeps_its_code_whole_and_says_what_is_still_open(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli(f"show {FLASHINFER}").stdout
    assert "attribute.id = " in text and "--replicates=10" in text and "Costliest of 12" in text


def test_a_shape_with_no_verdict_is_given_no_second_time(cli):
    rows = [line for line in cli(f"show {FLASHINFER} --all").stdout.splitlines() if "needs" in line]
    rows = [line.partition("needs more")[0].split() for line in rows if re.match(r" *\d+ ", line)]
    assert len(rows) > 50 and {len(row) for row in rows} == {2}


def test_every_view_of_a_watched_run_agrees_with_its_rules(cli):
    run = policybench.load(FLASHINFER)
    gains = run.explanations.query("verdict == 'faster'")
    assert sorted(gains["blocks"]) == [*range(252, 265, 4), *range(492, 509, 4)]
    text = cli(f"explain {FLASHINFER} --cell {gains['cell'].iloc[0]}").stdout
    assert "own policy fits 248 of the 252" in text and not re.search("UNSET|SPREAD|~", text)
    text = cli(f"show {FLASHINFER} --format markdown").stdout
    assert text.startswith("These rules save 0.56%") and "~" not in text


def test_a_traced_saving_says_that_the_program_may_gain_less():
    eager, tiny, in_graphs = (
        str(policybench.load(PROGRAMS / name / "watch"))
        for name in ("flashinfer", "quack", "flashinfer-batch-64")
    )
    assert "may gain less" in tiny and "may gain less" not in in_graphs
    assert "`apply` adds host time" in eager and "host time" not in in_graphs
