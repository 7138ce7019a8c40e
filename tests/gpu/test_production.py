"""What a production process does, under `watch` and `apply` on the real driver."""

import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import policybench
from policybench.model.launches import LaunchKey
from policybench.model.policy_table import table_text
from policybench.model.rule import Rule
from tests.drive import ROOT, finish, start

pytestmark = pytest.mark.gpu

TRAINING = """
import multiprocessing, os, signal, sys, time, torch, torch.distributed as distributed
way = sys.argv[1]
def train():
    torch.manual_seed(0)
    layer = torch.nn.Linear(2048, 2048).cuda().bfloat16()
    data = torch.utils.data.TensorDataset(torch.randn(8 * 2048, 2048).bfloat16())
    workers = 2 * (way == "loader")
    for epoch in range(3):
        for (x,) in torch.utils.data.DataLoader(data, 2048, num_workers=workers):
            x = x.cuda()
            for _ in range(10):
                total = layer(x).float().sum()
    return total.detach().cpu()
if way == "ranks":
    distributed.init_process_group("gloo")
    distributed.all_reduce(total := train())
    print(f"{float(total)}\\n", end="", flush=True)  # in one write, as both ranks print
elif way == "forked":
    (worker := multiprocessing.get_context("fork").Process(target=train)).start(), worker.join()
    print(worker.exitcode)
else:
    print(float(train()), flush=True)
if way == "killed":
    time.sleep(0.3), os.kill(os.getpid(), signal.SIGKILL)
"""


def compiled(nvcc, source, folder):
    subprocess.run([nvcc, "-arch=native", source, "-o", folder / "program"], check=True)
    return folder / "program"


@pytest.mark.parametrize("way", ["loader", "ranks", "forked", "killed"])
def test_pytorch_gives_the_same_output_and_is_measured(tmp_path, way):
    pytest.importorskip("torch")
    (script := tmp_path / "train.py").write_text(TRAINING)
    ranks = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [sys.executable, *ranks * (way == "ranks"), script, way]
    plain = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    printed = plain.communicate()[0]
    watched = finish(start(None, "watch", "--out", tmp_path / "run", "--", *command))
    print(watched.stderr)
    assert plain.returncode == (-signal.SIGKILL if way == "killed" else 0)
    assert (watched.returncode, watched.stdout) == (plain.returncode, printed)
    assert policybench.load(tmp_path / "run").kernels["count"].sum() == 240 * (1 + (way == "ranks"))


@pytest.mark.parametrize("how", ["update", "node", "child", "enable"])
def test_a_graph_that_is_edited_in_place(tmp_path, nvcc, how):
    command = compiled(nvcc, Path(__file__).with_name("edited_graph.cu"), tmp_path), how
    plain = subprocess.check_output(command, text=True).split()
    watched = finish(start(None, "watch", "--out", tmp_path / "run", "--", *command))
    applied = finish(start(None, "apply", tmp_path / "run", "--", *command))
    print(plain, watched.stdout, watched.stderr, applied.stdout, applied.stderr)
    assert plain[-1] == watched.stdout.split()[-1] == applied.stdout.split()[-1] == "right"
    full, small = (float(applied.stdout.split()[at]) - float(plain[at]) for at in (0, 1))
    # A launch that follows an edit can start a few microseconds later. The whole must still gain.
    assert full + small < -0.15 * float(plain[0]) and small < 6
    assert "left alone" not in watched.stderr + applied.stderr


def test_a_rule_survives_a_rebuild_in_another_folder(tmp_path, nvcc):
    text = (ROOT / "examples/05_cpp_program.cu").read_text()
    text = text.replace("__global__", "namespace {\n__global__").replace("int main", "}\nint main")
    programs = []
    for name in ("here", "somewhere/else"):
        (folder := tmp_path / name).mkdir(parents=True)
        (folder / "program.cu").write_text(text)
        programs.append(compiled(nvcc, folder / "program.cu", folder))
    policybench.watch([programs[0]], out=tmp_path / "run")
    assert "*" in (tmp_path / "run/policies.toml").read_text().partition("kernel =")[2]
    assert (
        "1,020 launches" in finish(start(None, "apply", tmp_path / "run", "--", programs[1])).stderr
    )


def test_a_soak_of_ten_million_launches(tmp_path, nvcc, gpu):
    program = compiled(nvcc, Path(__file__).with_name("soak.cu"), tmp_path)
    first = LaunchKey("count", (2, 1, 1), (32, 1, 1), (2, 1, 1), 0)
    last = replace(first, grid=(20, 1, 1), shared_bytes=10_000)
    (table := tmp_path / "table.toml").write_text(
        table_text([Rule(gpu.name, first, "LOAD_BALANCING", last=last)])
    )
    result = finish(start(None, "apply", table, "--", program))
    total, early_kib, late_kib = map(int, result.stdout.split())
    print(early_kib, late_kib)
    assert total == 10**6 * sum(n * (n + 1) // 2 for n in range(2, 21, 2))
    assert late_kib < early_kib + 4096 and "changed 10,000,000 launches" in result.stderr
