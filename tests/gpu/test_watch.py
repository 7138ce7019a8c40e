"""`watch` and `apply` on the real driver."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import policybench
from tests.drive import ROOT, finish, start
from tests.gpu.test_measure import cupy, new_stream, spinner  # noqa: F401 - fixtures

pytestmark = pytest.mark.gpu

MODEL = """
import sys, torch
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(1024, 8, 4096, batch_first=True).cuda().bfloat16()
x = torch.randn(8, 256, 1024).cuda().bfloat16()
optimizer = torch.optim.SGD(layer.parameters(), 0.01)
def train():
    optimizer.zero_grad(), layer(x).float().square().mean().backward(), optimizer.step()
step, way = lambda: layer(x), sys.argv[1]
torch.set_grad_enabled(way == "training")
if way == "training":
    step = train
if way == "reduce-overhead":
    block = torch.compile(lambda x: layer.linear2(layer.linear1(x).relu()), mode=way)
    step = lambda: block(x)
if way == "graphed":
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    step = graph.replay
for _ in range(200):
    step()
if way == "profiled":
    with torch.profiler.profile() as profile:
        step(), torch.cuda.synchronize()
    assert any(event.device_type.name == "CUDA" for event in profile.events())
assert layer(x).isfinite().all()
"""

JAX = """
import jax, jax.numpy as jnp
x = jnp.ones((2048, 2048), jnp.bfloat16)
step = jax.jit(lambda x: jnp.tanh(x @ x) @ x)
for _ in range(2000):  # its launches may overlap, and windows need that many
    y = step(x)
assert float(y[0, 0]) == 2048
"""


@pytest.mark.parametrize(
    ("flags", "arguments"), [([], []), (["--default-stream=per-thread"], ["graph"])]
)
def test_a_cpp_programs_own_timer_confirms_the_gain(tmp_path, nvcc, flags, arguments):
    source, program = ROOT / "examples/05_cpp_program.cu", [tmp_path / "program", *arguments]
    subprocess.run([nvcc, "-arch=native", *flags, source, "-o", program[0]], check=True)
    plain = subprocess.check_output(program, text=True).split()
    watched = finish(start(None, "watch", "--out", tmp_path / "run", "--", *program))
    applied = finish(start(None, "apply", tmp_path / "run", "--", *program))
    print(watched.stderr, plain, applied.stdout)
    (win,) = policybench.load(tmp_path / "run").verdicts.query("verdict == 'faster'").itertuples()
    assert plain[-1] == watched.stdout.split()[-1] == applied.stdout.split()[-1]
    assert float(applied.stdout.split()[0]) / float(plain[0]) == pytest.approx(win.ratio, abs=0.05)
    (row,) = policybench.verify(
        tmp_path / "run", program, metric=r"^\S+", runs=5, out=tmp_path / "verified"
    ).verified.itertuples()
    assert row.verdict == "faster" and row.ratio == pytest.approx(win.ratio, abs=0.05)


def test_a_program_that_is_linked_to_the_driver(tmp_path, nvcc):
    from tests.gpu.test_launch_code import built

    program = built(tmp_path, nvcc, "-arch=native", "-lcuda")
    run = policybench.watch([program, "driver"], out=tmp_path / "run")
    assert run.kernels[["policy", "left_alone"]].values.tolist() == [["LOAD_BALANCING", ""]]


@pytest.mark.parametrize("way", ["eager", "graphed", "reduce-overhead", "training", "profiled"])
def test_pytorch(tmp_path, way):
    pytest.importorskip("torch")
    run = policybench.watch([sys.executable, "-c", MODEL, way], out=tmp_path)
    print(run, run.verdicts["verdict"].value_counts())
    assert run.meta["program"]["exit_statuses"] == [0] and len(run.verdicts)
    assert ("graph" in set(run.verdicts["launch"])) == (way in ("graphed", "reduce-overhead"))
    assert not run.control["verdict"].isin(["faster", "slower"]).any()
    assert ("profiler of its own" in str(run)) == (way == "profiled")
    if way == "profiled":  # none of the steps before it is lost
        assert run.kernels["count"].min() >= 200


def test_jax(tmp_path, monkeypatch):
    pytest.importorskip("jaxlib")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=false")  # cuBLAS has clusters
    run = policybench.watch([sys.executable, "-c", JAX], out=tmp_path)
    print(run, run.verdicts["verdict"].value_counts())
    assert run.meta["program"]["exit_statuses"] == [0] and len(run.verdicts)


def test_a_table_from_measure_is_applied_to_a_graph(spinner, tmp_path):  # noqa: F811
    spin, _ = spinner
    run = policybench.measure(lambda stream: (spin(stream, 2), spin(stream, 4)), out=tmp_path)
    for table in (run, tmp_path, tmp_path / "policies.toml"):
        builder = new_stream().create_graph_builder().begin_building()
        spin(builder, 2), spin(builder, 4)
        assert policybench.apply(table, builder.end_building()) == {"spin": "LOAD_BALANCING"}
    policies = policybench.measure(builder, rounds=2).kernels["policy"]
    assert list(policies) == ["SPREAD", "LOAD_BALANCING"]


@pytest.mark.parametrize("mode", ["streams", "freed", "profiler"])
def test_a_program_prints_the_same_alone_watched_and_under_a_table(nvcc, tmp_path, mode):
    from policybench.gpu.environment import examine, require_cupti
    from policybench.model.launches import LaunchKey
    from policybench.model.policy_table import table_text
    from policybench.model.rule import Rule

    program, source = tmp_path / "program", Path(__file__).with_name("graph_lifetimes.cu")
    subprocess.run([nvcc, "-arch=native", "-std=c++17", source, "-ldl", "-o", program], check=True)
    command = [program, mode, shutil.copy(require_cupti(), tmp_path / "libcupti-copy.so")]
    key = LaunchKey("*spin*", (16, 1, 1), (64, 1, 1), (2, 1, 1), 0)
    (table := tmp_path / "table.toml").write_text(
        table_text([Rule(examine()[1][0].name, key, "SPREAD")])
    )
    alone = subprocess.check_output(command, text=True)
    for words in ["watch", "--out", tmp_path / "run"], ["apply", table]:
        assert finish(start(None, *words, "--", *command)).stdout == alone
    assert "overlaps 0, no error" in alone
