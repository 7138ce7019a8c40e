"""docs/api.md names all that is public, and the docs' links lead somewhere."""

import inspect
import io
import re

import pandas as pd
import pytest

import policybench
from policybench.analysis.parameters import column_of, parameter_names
from policybench.analysis.verdicts import IN_PLACE
from policybench.cli import show
from policybench.programs.kinds import Verification, VerifiedRun
from policybench.programs.verify.judge import outcome
from policybench.tracking.versions.kind import PairedRun
from tests.drive import ROOT

API = (ROOT / "docs/api.md").read_text()
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
WATCHED = ROOT / "results/programs/flashinfer/watch"


def quoted(text):
    return set(re.findall(r"`(\w+)[`(]", text))


def sections_about(name):
    """Their text, with that of the columns which most tables have."""
    sections = re.split(r"(?m)^(?=#+ )", API)
    own = [each for each in sections if f"`{name}`" in each.partition("\n")[0]]
    assert own, f"docs/api.md has no heading with `{name}`"
    return "".join([*own, *(each for each in sections if each.startswith("### A cell"))])


def undocumented(name, columns):
    return set(columns) - quoted(sections_about(name))


def our_columns(table):
    return set(table) - set(map(column_of, parameter_names(table)))


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def test_every_public_name_is_there_with_its_parameters():
    assert set(policybench.__all__) <= quoted(API)
    for name in policybench.__all__:
        if inspect.isfunction(function := getattr(policybench, name)):
            (listed,) = re.findall(rf"(?m)^\| `{name}\((.*?)\)`", API)
            assert re.findall(r"\w+", listed) == [*inspect.signature(function).parameters]
    assert not undocumented("Run", public(policybench.Run))
    assert set(policybench.plots.__all__) <= quoted((ROOT / "docs/runs.md").read_text())
    heuristic = policybench.load(ROOT / "results/top-k").heuristic
    names = {*public(heuristic), *heuristic.leaves, *heuristic.by_size} - {"batch", "n"}
    assert not undocumented("heuristic", names)


def test_the_command_line_offers_every_plot():
    assert sorted(show._PLOTS) == policybench.plots.__all__


def test_every_column_of_a_run_is_there():
    verified = VerifiedRun.own_tables["pairs"]
    pairs = pd.DataFrame({"before": [2, 3], "after": [1, 2], "resolution": 0.1})
    columns = {
        "pairs": {*verified},
        "verified": {*outcome(pairs, Verification((), None, False, 2), 0.005)},
        "verdicts": {*IN_PLACE},
        "versions": {*PairedRun.own_tables["versions"]},
    }
    for path in ROOT / "results/contended/h100", WATCHED, ROOT / "tests/data/format-1/tuned":
        run = policybench.load(path)
        for name in public(run):
            try:
                table = getattr(run, name)
            except policybench.UsageError:  # it belongs to another kind of run
                continue
            if isinstance(table, pd.DataFrame):
                columns.setdefault(name, set()).update(our_columns(table))
    tables = {
        name
        for name, member in vars(policybench.Run).items()
        if (read := getattr(member, "func", getattr(member, "fget", None)))
        and read.__annotations__["return"] is pd.DataFrame
    }
    assert set(columns) == tables
    assert {name: left for name in tables if (left := undocumented(name, columns[name]))} == {}


def test_every_column_of_the_other_results_is_there(cli):
    gate = ROOT / "notebooks/data/gate"
    comparison, history = policybench.compare(gate / "0", gate / "7"), policybench.history(gate)
    names = [*our_columns(comparison), *our_columns(comparison.winners), *comparison._metadata]
    assert not undocumented("compare", names)
    for name in public(history):
        assert not undocumented("history", [name, *our_columns(getattr(history, name))])
    assert not undocumented("predict", policybench.predict([16, 16], 4, 2))
    assert not undocumented(
        "summary", pd.read_csv(io.StringIO(cli(f"show '{WATCHED}' --format csv").stdout))
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()


def test_the_files_that_the_architecture_names_exist():
    paths = [
        path.as_posix() for top in ("policybench", "tests") for path in (ROOT / top).rglob("*")
    ]
    named = re.findall(
        r"`([\w/-]+(?:\.[a-z]{1,4}|/))`", (ROOT / "docs/architecture.md").read_text()
    )
    assert len(named) > 50
    for name in set(named) - {"policybench/", "tests/", "workloads/builtin/NAME.cu"}:
        assert any(path.endswith("/" + name.rstrip("/")) for path in paths), name
