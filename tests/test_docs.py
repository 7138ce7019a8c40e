"""docs/api.md names all that is public, and the docs' links lead somewhere."""

import inspect
import io
import re

import pandas as pd
import pytest

import policybench
from policybench.analysis.judges.verify import outcome
from policybench.analysis.verdicts import IN_PLACE
from policybench.model.kinds import Verification, VerifiedRun
from tests.drive import ROOT

API = (ROOT / "docs/api.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def test_every_public_name_is_there_with_its_parameters():
    assert set(policybench.__all__) <= quoted(API)
    for name in policybench.__all__:
        if inspect.isfunction(function := getattr(policybench, name)):
            (listed,) = re.findall(rf"(?m)^\| `{name}\((.*?)\)`", API)
            assert re.findall(r"\w+", listed) == [*inspect.signature(function).parameters]
    assert not undocumented("Run", public(policybench.Run))
    assert set(policybench.plots.__all__) <= quoted((ROOT / "docs/plots.md").read_text())


def test_every_column_of_a_run_is_there():
    verified = VerifiedRun.own_tables["pairs"]
    pairs = pd.DataFrame({"before": [2, 3], "after": [1, 2], "resolution": 0.1})
    columns = {
        "pairs": {*verified},
        "verified": {*outcome(pairs, Verification((), None, False, 2), 0.005)},
        "verdicts": {*IN_PLACE.values()},
    }
    for path in ROOT / "results/contended/h100", WATCHED, ROOT / "tests/data/format-1/tuned":
        run = policybench.load(path)
        for name in public(run):
            try:
                table = getattr(run, name)
            except policybench.UsageError:  # it belongs to another kind of run
                continue
            if isinstance(table, pd.DataFrame):
                columns.setdefault(name, set()).update(table)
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
    assert not undocumented("compare", [*comparison, *comparison.winners, *comparison._metadata])
    for name in public(history):
        assert not undocumented("history", [name, *getattr(history, name)])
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
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
