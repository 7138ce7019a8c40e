"""Slurm jobs, on submitit's local executor."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import policybench
from policybench.measuring import slurm
from tests.drive import ROOT
from tests.processes import children, journal_lines, wait_for

submitit = pytest.importorskip("submitit")


@pytest.fixture
def submitted(monkeypatch):
    """The jobs, each with the options that it was given."""
    jobs = []

    class Watched(submitit.AutoExecutor):
        def update_parameters(self, **options):
            self.options = options
            super().update_parameters(**options)

        def submit(self, task):
            jobs.append((super().submit(task), self.options))
            return jobs[-1][0]

    monkeypatch.setattr(slurm, "CLUSTER", "local")
    monkeypatch.setattr(submitit, "AutoExecutor", Watched)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    return jobs


def test_a_job_for_each_gpu_type(script, cli, submitted):
    script()
    result = cli(
        "sweep --kernel fma --cluster-size 4 --waves 1 --replicates 2 --out runs "
        "--slurm --gpu-type h100,h200 --partition gpu --constraint 'a|b' --time 10"
    )
    assert result.returncode == 0 and "0.70 faster" in result.stdout
    assert [options["slurm_gres"] for _, options in submitted] == ["gpu:h100:1", "gpu:h200:1"]
    expected = {"slurm_partition": "gpu", "slurm_constraint": "a|b", "timeout_min": 10}
    assert expected.items() <= submitted[0][1].items()
    assert [run.path.name[:4] for run in policybench.load("runs").runs] == ["h100", "h200"]


def test_a_preempted_job_resumes(script, sweep, submitted):
    script(cell_s=0.3)
    folder = Path("runs/scripted-a-aaaaaaaa")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sweep, slurm=True, out="runs", replicates=3)
        wait_for(lambda: journal_lines(folder))
        (task,) = children(submitted[0][0].job_id)
        for pid in (*children(task), task):  # how Slurm announces pre-emption
            os.kill(pid, signal.SIGUSR2)
            time.sleep(0.05)
        run = waiting.result(120)
    assert run.complete and len(run.meta["resumed"]) == 1
    assert len(run.samples) == 3 * 4 * 3 * 8


def test_a_job_without_a_usable_gpu_says_so(script, sweep, submitted):
    script(cards=(2,))
    with pytest.raises(policybench.PolicybenchError, match=r"did not finish: .*9\.0"):
        sweep(slurm=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--partition gpu", "need --slurm"),
        ("--slurm --partition 'a\nrm b'", "without spaces"),
        ("--slurm --device 0", "cannot be used with"),
    ],
)
def test_bad_options(script, cli, flags, message):
    result = cli(f"sweep {flags}")
    assert result.returncode == 2 and message in result.stderr
