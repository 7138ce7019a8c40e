import json
import os

import pytest

from tests.drive import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def executed(notebook, folder):
    nbclient = pytest.importorskip("nbclient")
    return nbclient.NotebookClient(
        notebook, timeout=180, resources={"metadata": {"path": folder}}
    ).execute()


def case(path):
    needs_gpu = json.loads(path.read_bytes())["metadata"].get("needs_gpu")
    return pytest.param(path, id=path.stem, marks=[pytest.mark.gpu] if needs_gpu else [])


@pytest.mark.parametrize("path", [case(path) for path in NOTEBOOKS])
def test_it_runs(path):
    nbformat = pytest.importorskip("nbformat")
    notebook = executed(nbformat.read(path, 4), path.parent)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    messages = "".join(output["text"] for output in outputs if output.get("name") == "stderr")
    assert outputs and not messages


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_is_committed_with_outputs_and_keeps_to_the_public_api(path):
    code = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in code) and any(cell["outputs"] for cell in code)
    source = "".join(line for cell in code for line in cell["source"])
    assert "from policybench." not in source and "._" not in source


def test_a_sweep_shows_a_progress_bar_and_a_summary(tmp_path, monkeypatch):
    v4 = pytest.importorskip("nbformat").v4
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    code = """
import policybench, tests.scripted
from policybench.measuring import request
request.BACKEND = tests.scripted.Scripted()
policybench.sweep(kernel="fma", waves=1, replicates=2)
"""
    (cell,) = executed(v4.new_notebook(cells=[v4.new_code_cell(code)]), tmp_path).cells
    bar, summary = (output["data"]["text/html"] for output in cell.outputs)
    assert "100%" in bar and "Largest wins" in summary
