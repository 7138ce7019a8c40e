"""Workers that start ahead of need."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from threading import Event
from unittest.mock import Mock

import pytest

from policybench import UsageError
from policybench.measuring.request import SWEEP_WORKER_MODULE
from policybench.tuning.request import TUNE_WORKER_MODULE
from policybench.workers import standby
from policybench.workers.process import Stopped, Worker, WorkerLost
from tests.drive import ROOT
from tests.processes import is_alive, wait_for
from tests.scripted import Scripted


@pytest.fixture
def started(monkeypatch):
    workers = []

    class Noted(Worker):
        def __init__(self, *args):
            super().__init__(*args)
            workers.append(self)

    monkeypatch.setattr(standby, "Worker", Noted)
    return workers


def has_ended(worker):
    return not Path(f"/proc/{worker._process.pid}").exists()


def test_it_is_hired_once_for_its_own_tool_and_obeys_whoever_hired_it(started):
    stop = Event()
    with standby.on_standby(Scripted()):
        taken = [
            standby.take_worker(tool, stop) for tool in (Scripted(gain=0), Scripted(), Scripted())
        ]
    assert [worker is started[0] for worker in taken] == [False, True, False]
    assert not any(map(has_ended, taken))
    stop.set()
    for worker in taken:
        with closing(worker), pytest.raises(Stopped):
            worker.receive(5), worker.receive(5)  # it may have said that it is ready


def test_a_sweep_that_is_refused_leaves_no_worker(script, sweep, started):
    script()
    with pytest.raises(UsageError, match="device: 5"):
        sweep(device=5)
    assert len(started) == 1 and has_ended(started[0])


def test_a_sweep_uses_both_its_early_workers(script, sweep, started, monkeypatch):
    script(plots=True)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(4))
    monkeypatch.setattr("policybench.api.publish._image", None)
    run = sweep(replicates=1)
    assert (run.path / "plots/fma.png").exists()
    assert len(started) == 2 and all(map(has_ended, started))


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_where_none_can_start_early_the_real_cause_is_still_given(
    script, sweep, monkeypatch, platform
):
    script()
    trouble = {"linux": OSError, "win32": AttributeError}[platform]
    monkeypatch.setattr(standby, "Worker", Mock(side_effect=trouble))
    monkeypatch.setattr(standby, "sys", Mock(platform=platform))
    with pytest.raises(UsageError, match="device: 5"):
        sweep(device=5)


def test_the_first_worker_need_not_wait_for_the_slow_imports():
    code = "import sys, policybench.cli, policybench.api.sweep; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "policybench.workers.standby" in loaded and not {"pandas", "scipy"} & set(loaded)


@pytest.mark.parametrize("module", [SWEEP_WORKER_MODULE, TUNE_WORKER_MODULE])
def test_a_worker_starts_without_the_slow_imports(module):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"pandas", "scipy"} & set(loaded)


def crash_with_a_child(tool, send):
    send(subprocess.Popen(["sleep", "30"]).pid)
    os._exit(3)


def test_the_children_of_a_worker_that_crashes_end():
    with closing(Worker(Scripted(), Event())) as worker:
        worker.assign(crash_with_a_child)
        child = worker.receive(60)
        with pytest.raises(WorkerLost):
            worker.receive(60)
    wait_for(lambda: not is_alive(child), 5)


def end_children(tool, send):
    started = subprocess.Popen(["sleep", "30"])
    forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=[30])
    forked.start()
    started.terminate()
    forked.terminate()
    os.kill(os.getpid(), signal.SIGTERM)
    forked.join()
    send([started.wait(), forked.exitcode])


def test_a_task_can_end_its_children_by_a_signal_that_the_worker_disregards():
    with closing(Worker(Scripted(), Event())) as worker:
        worker.assign(end_children)
        assert worker.receive(20) == [-signal.SIGTERM] * 2
