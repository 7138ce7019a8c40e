"""Screens fit a narrow terminal, and a notebook and an export have what they leave out."""

import io
import shlex

import pandas as pd
import pytest

import policybench
from policybench.errors import UsageError
from policybench.report.text.blocks import Block, as_text
from tests.drive import ROOT

PROGRAMS = ROOT / "results/programs"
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


def test_a_long_command_is_broken_as_a_shell_allows():
    words = ["policybench", "verify", "--metric", "a  b c" * 9, "--", *["word"] * 30]
    text = as_text([Block(shlex.join(words), "code")], 80)
    assert shlex.split(text.replace("\\\n", "")) == words and max(map(len, text.split("\n"))) <= 80


def test_a_watched_run_is_exported_with_whole_names(cli):
    table = pd.read_csv(io.StringIO(cli(f"show {PROGRAMS}/flashinfer/watch --format csv").stdout))
    assert table["symbol"].str.len().max() > 100 and "gains" in set(table["finding"])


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
