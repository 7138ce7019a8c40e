"""A user's function, on a scripted GPU."""

from pathlib import Path

import numpy as np
import pytest

import policybench
from policybench.measuring.request import make_request, request_for

TARGET = """
def make_fn(size, extra=2, label="a"):
    if size == 3:
        raise ValueError("no such size")
    return lambda: [("gemm", size), ("relu", 0), ("norm", extra)]
"""


def test_measure_names_the_kernel_that_gains(script):
    script()
    run = policybench.measure(lambda: [("gemm", 4), ("relu", 0), ("norm", 16)])
    assert list(run.kernels["cluster_shape"]) == ["4", "", "16"]
    assert list(run.cells["params"]) == ["node=gemm", "node=norm", "node=all"]
    assert run.graph() == {"gemm": "LOAD_BALANCING"}
    assert "Best: LOAD_BALANCING for gemm" in str(run) and "One replicate only" in str(run)
    assert "Kernels found" in run._repr_html_() and not Path("results").exists()


def test_a_kernel_in_a_long_step_is_judged_by_its_own_time(script):
    script(step_us=3000)
    run = policybench.measure(lambda: [("gemm", 4), ("relu", 0)], out="run")
    for verdicts in (run.verdicts, policybench.load("run").verdicts):
        (row,) = verdicts.query("policy == 'LOAD_BALANCING'").itertuples()
        assert row.verdict == "faster" and row.kernel_ratio == pytest.approx(0.7, abs=0.01)
        assert row.graph_us == pytest.approx(3014, abs=1) and row.graph_ratio > 0.99
        assert row.ratio == row.kernel_ratio
    assert run.graph() == {"gemm": "LOAD_BALANCING"}
    assert "relu" not in str(run) and "Without clusters, so that no policy applies: 1" in str(run)


def test_little_time_goes_on_an_expected_tie_unless_the_rounds_are_exact(script):
    script(troubles={"<lambda>": "tie"}, cell_s=0.3)
    for settings, rounds in (({}, 4), ({"rounds": 12}, 12)):
        run = policybench.measure(lambda: [("gemm", 2)], **settings)
        assert run.samples["round"].nunique() == rounds


def test_measure_raises_if_every_cell_fails(script):
    script(troubles={"<lambda>": "wrong_result"})
    with pytest.raises(policybench.PolicybenchError, match="1 of 2 values are wrong"):
        policybench.measure(lambda: [("gemm", 4)])


def test_a_doubt_about_a_kernel_is_stored_and_shown_once(script, sweep):
    script(troubles={"fma": "doubt"})
    sweep(out="run", replicates=1)
    run = policybench.load("run")
    assert run.cells["warnings"][1] == "4 values of y are odd"
    assert str(run).count("values of y are odd") == 1


def test_measure_with_no_cluster_kernel(script):
    script()
    run = policybench.measure(lambda: [("relu", 0)], out="run")
    assert "no policy applies" in str(run) and "no policy applies" in str(policybench.load("run"))


def test_a_target_gets_parameters_processes_and_a_stored_run(script, cli):
    script(log="log", plots=True)
    Path("model.py").write_text(TARGET)
    result = cli("sweep --target model.py:make_fn --param size=4,3 --replicates 2 --out run")
    cells = policybench.load("run").cells
    assert result.returncode == 1 and "Best: LOAD_BALANCING for gemm (size=4" in result.stdout
    assert (
        list(cells["status"]) == ["ok", "ok", "ok", "failed"]
        and "no such size" in cells["reason"][3]
    )
    assert len(set(np.loadtxt("log")[:, 0])) >= 2
    assert cli("report run -o report.html").returncode == cli("explain run").returncode == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("model.py", "FILE.py:FUNCTION"),
        ("model.py:make", "one of: make_fn"),
        ("model.py:make_fn", "size has no default"),
        ("model.py:make_fn --param sise=1", "Did you mean size?"),
    ],
)
def test_bad_targets(script, cli, flags, message):
    Path("model.py").write_text(TARGET)
    result = cli(f"sweep --dry-run --target {flags}")
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_python_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / f"saved_{encoding[-2:]}.py"
    path.write_bytes('def make(word="caf\xe9"):\r\n    return word\r\n'.encode(encoding))
    request = make_request({"target": f"{path}:make"}, {})
    assert request.spec.params == {"make": {"word": ("caf\xe9",)}}
    assert request.workloads["make"].factory.load()() == "caf\xe9"


def test_a_default_with_a_comma_survives_a_resume(tmp_path):
    (tmp_path / "tiles.py").write_text('def make(tile="64,64", tag="5"): pass')
    first = make_request({"target": f"{tmp_path}/tiles.py:make"}, {})
    again = request_for([first.spec.as_settings()], first.workloads)
    assert again.spec.params == {"make": {"tile": ("64,64",), "tag": ("5",)}}
