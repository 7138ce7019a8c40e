"""`watch --capture` against the stand-in driver, as far as a spec that compiles and binds."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

from policybench.errors import UsageError
from policybench.measuring.planning import plan
from policybench.measuring.request import make_request
from policybench.workloads.workload import Geometry, Inputs
from tests.drive import finish, start

SOURCE = """
struct Job { long rows; const long* lengths; __device__ int twice() { return 2 * rows; } };
template <int N>
__global__ void scale(int work, int spill, float* y, const float* __restrict__ x, Job job,
                      float* unused, float factor) { *y += job.lengths[job.rows] * factor * *x; }
"""


@pytest.fixture
def spec(watched):
    run, _ = watched("captured=", capture="SCALE", out="run")
    assert run.meta["program"]["exit_statuses"] == [0]
    assert "policybench tune run/capture/kernel/spec.toml" in str(run) and "program's data" in str(
        run
    )
    moved = Path(shutil.move("run/capture/kernel", "elsewhere"))
    (moved / "kernel.cu").write_text(SOURCE)
    return moved / "spec.toml"


def edited(spec, *pairs):
    text = spec.read_text().replace("# source =", "source =")
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    spec.write_text(text)
    return spec


def bound(spec, monkeypatch):
    """The binding of the first shape, with NumPy in place of CuPy."""
    from policybench.gpu.backend import CudaBackend

    monkeypatch.setattr("policybench.measuring.request.BACKEND", CudaBackend())
    request = make_request(spec, {"cluster_size": 4, "params": {"shape": 1}})
    (cell,), compiled = plan(request, (9, 0))
    (binary,), (kernel,) = compiled.values(), request.workloads.values()
    inputs = Inputs(np, np.random.default_rng(0))
    return kernel.bind(cell, Geometry(25, 4, 256, 132, 2), inputs, binary)


def test_the_spec_has_the_costliest_shapes_and_not_the_warm_up(spec):
    given = tomllib.loads(spec.read_text())
    assert [each["cluster_size"] for each in given["present"]] == [4, 4]
    assert (
        given["kernel"]["entry"] == "scale<4>" and given["kernel"]["grid"] == "pick(shape, 25, 50)"
    )
    assert "if 4 is the cluster size here" in spec.read_text()
    args = given["kernel"]["args"]
    assert args["arg1"] == {"dtype": "int32", "value": "pick(shape, 1, 2)"}
    assert args["arg3"]["memory"] == args["arg4"]["memory"] and args["arg3"]["offset"] == 2048
    assert (args["arg6"]["value"], args["arg7"]["value"]) == (0, 0.1)
    assert "as far as byte" in spec.read_text() and not Path("run/policybench-logs").exists()
    with pytest.raises(UsageError, match="needs its source"):
        make_request(spec, {})


def test_a_launch_starts_from_the_memory_as_it_was_and_must_leave_it_as_the_program_did(
    spec, monkeypatch
):
    binding = bound(
        edited(spec, ("arg5.bytes", "arg5.rows = {value = 'cluster_size'}\narg5.bytes")),
        monkeypatch,
    )
    outputs = {each.name: each for each in binding.outputs}
    step = outputs["x"].start[0]
    assert step > 16 and (outputs["y"].start[0], outputs["y"].expected[0]) == (step, step + 1)
    assert outputs["job.at_8"].buffer.dtype == "int64"
    assert sum(each.buffer.nbytes for each in outputs.values()) == 4096 + 2**20
    x, y = (binding.addresses[name].ctypes.data for name in "xy")
    assert y - x == 1024
    assert [each.value for each in binding.args[4].fields][1] == np.int64(4).tobytes()


def test_a_dry_run_names_the_arguments(spec):
    result = finish(start(None, "tune", edited(spec, ("<4>", "<{cluster_size}>")), "--dry-run"))
    assert result.returncode == 0 and "Compiled 5 of 5 builds" in result.stdout
    assert "arg7 is factor." in result.stdout and "job, with rows, lengths." in result.stdout


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("arg5.at_8", "# "), r"arg5.lengths is a pointer that leads outside what was saved"),
        (("offset = 2048", "offset = 2048, shape = 1000"), "leads outside memory-1.bin"),
        (("offset = 2048", "offset = 2048, output = true"), "give it a shape"),
        (("arg5.bytes", "arg5.columns = {value = 1}\narg5.bytes"), "arg5.columns"),
        (("/after", "/gone"), "Copy the whole capture"),
    ],
)
def test_a_spec_that_would_replay_wrongly_is_refused(spec, monkeypatch, edit, message):
    with pytest.raises(UsageError, match=message):
        bound(edited(spec, edit), monkeypatch)


@pytest.mark.parametrize(
    ("how", "options", "message"),
    [
        ("graph", {}, "only inside a graph"),
        ("", {"capture_limit": 1}, "points to 2 MB. To allow that, add --capture-limit 2"),
        ("host", {}, "points to host memory"),
        ("stray", {}, "argument 6 points outside every device allocation"),
        ("indirect", {}, "argument 5 points to further pointers"),
        ("later", {}, "argument 5 points to further pointers"),
        ("", {"capture": "gemv"}, "no kernel's symbol contains 'gemv'"),
    ],
)
def test_what_cannot_be_captured_is_named(watched, how, options, message):
    run, _ = watched(f"captured={how}", **{"capture": "scale", **options})
    assert message in " ".join(str(run).split()) and not list(run.path.rglob("*.bin"))
    assert run.meta["program"]["exit_statuses"] == [0]


def test_a_plain_launch_keeps_its_blocks_at_every_cluster_size(watched):
    run, _ = watched("captured=plain", capture="scale")
    given = tomllib.loads((run.path / run.meta["program"]["captured"][0]).read_text())
    assert given["kernel"]["grid"] == ["pick(shape, 100, 200) // cluster_size", 1, 1]
    assert given["cluster_size"] == [1, 2, 4, "none"]


def test_a_bool_is_captured(watched):
    run, _ = watched("captured=flag", capture="scale")
    assert '"bool"' in (run.path / run.meta["program"]["captured"][0]).read_text()
