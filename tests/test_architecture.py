"""What docs/architecture.md promises of the code."""

import functools
import graphlib
import re
import shutil
import subprocess
import sys
from typing import ClassVar

import msgspec
import pytest

import policybench
from policybench.analysis.results import Results, results_of
from policybench.api.run import Run, parts_of
from policybench.model.metadata import Metadata
from policybench.programs.intercept import library
from policybench.report.html.page import report_html
from policybench.report.presenters.base import Presenter, Reproduction
from policybench.report.text.blocks import Block
from tests.drive import ROOT, finish, start

STORED = ROOT / "tests/data/format-1"


class NewRun(Metadata, frozen=True, tag="new"):
    judge: ClassVar[str] = f"{__name__}:NewResults"
    presenter: ClassVar[str] = f"{__name__}:NewPresenter"


class NewResults(Results):
    answer = 42


class NewPresenter(Presenter):
    def heading(self):
        return "a new kind"

    def answer(self, detail):
        yield Block(f"The answer is {self.results.answer}.")

    def reproduction(self):
        return Reproduction("policybench new")


def test_a_new_kind_of_run_is_a_type_a_judge_and_a_presenter():
    (sweep,) = parts_of(policybench.load(STORED / "complete"))
    new = results_of(None, NewRun(**msgspec.structs.asdict(sweep.meta)), sweep.tables)
    page = report_html([new])
    assert (
        "The answer is 42." in str(Run((new,))) and "is 42." in page and "policybench new" in page
    )


@pytest.mark.parametrize("feature", ["tuning", "programs", "tracking"])
def test_the_harness_works_without_a_feature(tmp_path, feature):
    shutil.copytree(ROOT / "policybench", tmp_path / "policybench")
    shutil.rmtree(tmp_path / "policybench" / feature)
    show = [sys.executable, "-m", "policybench", "show", STORED / "complete"]
    assert "LOAD_BALANCING" in subprocess.check_output(show, cwd=tmp_path, text=True)


def test_a_sweep_imports_nothing_of_tune(tmp_path):
    line = "sweep --kernel fma --cluster-size 4 --blocks-per-sm 2 --waves 1 --replicates 1"
    log = finish(start({}, *line.split(), cwd=tmp_path, env={"PYTHONVERBOSE": "1"})).stderr
    imported = set(re.findall(r"import '(policybench\S*)'", log))
    assert "policybench.measuring.engine" in imported
    # The command line has to know the flags of every command.
    assert {name for name in imported if re.search("tun|race|search", name)} == {
        "policybench.cli.tune"
    }


def test_stored_runs_open_with_an_axis_added_before_the_others(tmp_path):
    axes = shutil.copytree(ROOT / "policybench", tmp_path / "policybench") / "model/axes.py"
    new = 'Axis("fan", lambda key, value: value, ("slow",), "condition", "{} fan", "Its speed."),'
    axes.write_text(axes.read_text().replace("    _ShapeAxis(\n", f"    {new}\n    _ShapeAxis(\n"))
    program = (
        "import policybench, sys\n"
        "for run in policybench.load(sys.argv[1]).runs:\n"
        "    assert set(run.summary['fan']) == {'slow'} and 'fan' not in str(run)\n"
        "assert set(policybench.load(sys.argv[1]).search['fan']) == {'slow'}\n"
        "assert set(policybench.history(sys.argv[1]).times['fan']) == {'slow'}\n"
        "assert policybench.compare(*[sys.argv[1] + '/complete'] * 2).passed\n"
    )
    subprocess.run([sys.executable, "-c", program, STORED], cwd=tmp_path, check=True)


def test_the_files_of_the_c_library_call_each_other_in_one_direction(tmp_path):
    sources = sorted(library.SOURCE.glob("*.c"))
    subprocess.run([*library.compiler(), "-c", "-fPIC", *sources], cwd=tmp_path, check=True)

    @functools.cache
    def symbols(source, flag):
        command = ["nm", "-g", "-j", flag, tmp_path / f"{source.stem}.o"]
        return set(subprocess.check_output(command, text=True).split())

    # bindings.c lists the address of every wrapper, and calls none.
    defined = {
        source.name: {name for name in symbols(source, "--defined-only") if name[:2] != "cu"}
        for source in sources
    }
    uses = {
        source.name: {name for name in defined if defined[name] & symbols(source, "-u")}
        for source in sources
    }
    order = list(graphlib.TopologicalSorter(uses).static_order())  # which raises on a circle
    assert order.index("bindings.c") < order.index("lookup.c")
