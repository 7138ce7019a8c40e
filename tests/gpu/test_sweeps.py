"""Whole sweeps on the real GPU, through the command line."""

import pytest

import policybench
from tests.drive import finish, start
from tests.processes import children, is_alive, journal_lines, wait_for

pytestmark = pytest.mark.gpu

ONE_SHAPE = ("--cluster-size", 2, "--blocks-per-sm", 2, "--waves", 1)


def test_doctor_launches_a_kernel(cli):
    result = cli("doctor")
    assert result.returncode == 0 and "ran under each policy" in result.stdout


def test_buggy_kernels_fail_only_their_own_cells(tmp_path):
    causes = {
        "empty": "",
        "faults": "fault",
        "barrier": "",
        "lies": "wrong_result",
        "broken": "compile",
        "greedy": "out_of_memory",
        "overruns": "timeout",
        "read": "",
    }
    flags = ("--kernel", ",".join(causes), "--replicates", 2, "--timeout", 1, "--out", tmp_path)
    result = finish(start(None, "sweep", *ONE_SHAPE, *flags))
    cells = policybench.load(tmp_path).cells.set_index("kernel")
    assert result.returncode == 1
    assert cells["cause"].to_dict() == causes
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in cells.loc["faults", "reason"]
    assert "broken.cu(2)" in cells.loc["broken", "reason"]
    diagnosis = (tmp_path / f"diagnostics/cell-{cells.loc['overruns', 'cell']}.txt").read_text()
    assert "kernel: overruns" in diagnosis and "in measure" in diagnosis


def test_a_killed_sweep_resumes(tmp_path):
    flags = ("--kernel", "barrier", "--replicates", 2, "--rounds", 32, "--out", tmp_path)
    process = start(None, "sweep", *flags)
    wait_for(lambda: len(journal_lines(tmp_path)) >= 20)
    workers = children(process.pid)
    process.kill()
    finish(process)
    wait_for(lambda: not any(map(is_alive, workers)), limit_s=10)
    before = policybench.load(tmp_path)
    assert workers and not before.complete

    assert finish(start(None, "sweep", "--resume", tmp_path)).returncode == 0
    after = policybench.load(tmp_path)
    assert after.complete and len(after.samples) == len(after.cells) * 4 * 2 * 32
    assert len(before.samples.merge(after.samples)) == len(before.samples)


def test_no_visible_card_exits_3(tmp_path):
    result = finish(start(None, "sweep", env={"CUDA_VISIBLE_DEVICES": ""}, cwd=tmp_path))
    assert result.returncode == 3 and "CUDA_VISIBLE_DEVICES" in result.stderr


def test_caches_and_driver_settings_do_not_change_the_verdicts(tmp_path, gpu):
    cache = tmp_path / "cache"
    own = {"POLICYBENCH_CACHE": str(cache / "ours"), "CUPY_CACHE_DIR": str(cache / "cupy")}
    strict = {"CUDA_DISABLE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1"}
    # /proc is read-only even for root.
    unwritable = {"POLICYBENCH_CACHE": "/proc/policybench", "CUPY_CACHE_DIR": "/proc/cupy"}
    environments = {
        "cold": own | strict | {"CUDA_MODULE_LOADING": "LAZY"},
        "warm": own | {"CUDA_MODULE_LOADING": "EAGER", "CUDA_VISIBLE_DEVICES": f"GPU-{gpu.uuid}"},
        "corrupt": own,
        "off": own | {"POLICYBENCH_CACHE": "off", "CUDA_LAUNCH_BLOCKING": "1"},
        "read-only": unwritable,
    }
    flags = ("--kernel", "fma", "--cluster-size", "2,4", *ONE_SHAPE[2:], "--replicates", 1)
    flags += ("--policy", "load_balancing")  # SPREAD has two modes here, and stays unclear
    seen = {}
    for name, env in environments.items():
        if name == "corrupt":
            for file in filter(lambda path: path.is_file(), cache.rglob("*")):
                file.write_bytes(file.read_bytes()[:-200] + bytes(200 * [7]))
        result = finish(start(None, "sweep", *flags, "--out", tmp_path / name, env=env))
        assert result.returncode == 0, (name, result.stdout, result.stderr)
        run = policybench.load(tmp_path / name)
        assert run.meta["gpu"]["uuid"] == gpu.uuid and run.meta["gpu"]["driver_version"]
        seen[name] = list(run.verdicts["verdict"])
    assert seen == dict.fromkeys(environments, seen["cold"])
    assert "unclear" not in seen["cold"]
