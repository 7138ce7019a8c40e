"""Signals, kills and a full disk: nothing measured is lost, and nothing is measured twice."""

import json
import os
import random
import resource
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

import policybench
from policybench.workloads.builtin import BUILT_IN
from tests.drive import finish, start
from tests.processes import children, is_alive, journal_lines, wait_for

FLAGS = ("--kernel", "fma", "--policy", "spread", "--waves", 1, "--replicates", 2, "--rounds", 3)
SAMPLES = 24 * 3 * 2 * 3


def under_way(folder, **script):
    process = start({"cell_s": 0.2, **script}, "sweep", *FLAGS, "--out", folder)
    wait_for(lambda: len(journal_lines(folder)) >= 2)
    return process


@pytest.fixture
def interrupted(script, sweep):
    script(cannot_open=True)
    with pytest.raises(policybench.NoGpuError):
        sweep(out="run")
    script()
    return Path("run")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_after_a_signal_the_run_opens_and_resumes(script, tmp_path, caplog, number):
    process = under_way(tmp_path / "run")
    workers = children(process.pid)
    process.send_signal(number)
    result = finish(process)
    wait_for(lambda: not any(map(is_alive, workers)), limit_s=5)
    if number != signal.SIGKILL:
        assert result.returncode == 128 + number and "--resume" in result.stderr

    before, measured = policybench.load("run"), len(journal_lines(tmp_path / "run"))
    assert workers and not before.complete and "incomplete" in caplog.text
    script(log="log")
    after = policybench.sweep(resume="run")
    assert after.complete and len(after.samples) == SAMPLES
    assert len(before.samples.merge(after.samples)) == len(before.samples) > 0
    assert len(Path("log").read_text().splitlines()) == 48 - measured


def test_a_stuck_worker_dies_with_its_parent(tmp_path):
    log = tmp_path / "log"
    process = start(
        {"troubles": {"fma": "timeout"}, "log": str(log)}, "sweep", *FLAGS, cwd=tmp_path
    )
    wait_for(lambda: log.exists() and log.read_text())
    worker = int(log.read_text().split()[0])
    assert is_alive(worker)
    process.kill()
    finish(process)
    wait_for(lambda: not is_alive(worker), limit_s=5)


def test_fifty_kills_lose_and_double_nothing(script, tmp_path, monkeypatch):
    """Each attempt is a fork of this process, which spares it the imports."""
    script(cell_s=0.002)
    monkeypatch.setattr("policybench.workers.process.subprocess", subprocess)
    rng, seen, kills, runs = random.Random(0), {}, 0, []
    while kills < 50:
        if not runs or policybench.load(runs[-1]).complete:
            runs.append(tmp_path / f"run{len(runs)}")
        folder = runs[-1]
        target = len(journal_lines(folder)) + rng.randint(0, 16)
        if not (pid := os.fork()):
            try:
                if (folder / "run.json").exists():
                    policybench.sweep(resume=folder, progress=False)
                else:
                    policybench.sweep(
                        kernel="fma", waves=1, replicates=2, rounds=3, out=folder, progress=False
                    )
            finally:
                os._exit(0)
        wait_for(
            lambda f=folder, t=target, p=pid: (
                not is_alive(p)
                or ((f / "run.json").exists() and len(journal_lines(f)) >= min(t, 48))
            )
        )
        time.sleep(rng.uniform(0, 0.03))
        os.kill(pid, signal.SIGKILL)
        kills += os.WIFSIGNALED(os.waitpid(pid, 0)[1])
        lines = [json.loads(line) for line in journal_lines(folder)]
        assert len({(m["cell"], m["replicate"]) for m in lines}) == len(lines)
        for m in lines:
            assert (
                seen.setdefault((folder, m["cell"], m["replicate"]), m["times_us"]) == m["times_us"]
            )

    finished = {folder: policybench.sweep(resume=folder, progress=False).samples for folder in runs}
    for samples in finished.values():
        assert (
            len(samples)
            == len(samples.drop_duplicates(["cell", "replicate", "round", "policy"]))
            == 24 * 4 * 2 * 3
        )
    for (folder, cell, replicate), times in seen.items():
        samples = finished[folder]
        stored = samples["time_us"][(samples["cell"] == cell) & (samples["replicate"] == replicate)]
        assert list(stored) == [time_us for in_round in times for time_us in in_round]


def test_a_disk_that_fills_in_the_middle_of_a_line(script, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    result = finish(
        start({}, "sweep", *FLAGS, "--out", "run", cwd=tmp_path, preexec_fn=limit_files)
    )
    assert (
        result.returncode == 1 and "File too large" in result.stderr and "--resume" in result.stderr
    )
    assert 0 < len(policybench.load("run").samples) < SAMPLES
    script()
    assert len(policybench.sweep(resume="run").samples) == SAMPLES


def test_a_disk_that_fills_while_the_tables_are_written(script, sweep, monkeypatch):
    def full(*arguments, **options):
        raise OSError(28, "No space left on device")

    script(log="log")
    with (
        monkeypatch.context() as patch,
        pytest.raises(policybench.PolicybenchError, match="No space"),
    ):
        patch.setattr("policybench.store.files.write_table", full)
        sweep(out="run")
    staged = Path("log").read_text()
    assert policybench.sweep(resume="run").complete and Path("log").read_text() == staged


def test_two_sweeps_never_share_a_folder(script, sweep, tmp_path):
    script()
    process = under_way(tmp_path / "run")
    try:
        with pytest.raises(policybench.UsageError, match="Another policybench"):
            policybench.sweep(resume="run")
        with pytest.raises(policybench.UsageError, match="Another policybench"):
            sweep(out="run")
    finally:
        process.kill()
        finish(process)


def test_other_files_are_never_overwritten(script, sweep):
    script()
    Path("notes").mkdir()
    Path("notes/summary.csv").write_text("mine")
    for out in ("notes", "notes/summary.csv", "notes/summary.csv/below"):
        with pytest.raises(policybench.UsageError, match="another --out"):
            sweep(out=out)
    assert [path.read_text() for path in Path("notes").iterdir()] == ["mine"]


def test_resuming_on_another_gpu_is_refused(script, interrupted):
    script(cards=(1,))
    with pytest.raises(policybench.UsageError, match="another GPU"):
        policybench.sweep(resume=interrupted)


def test_resuming_with_other_source_is_refused(interrupted, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "fma", replace(BUILT_IN["fma"], source=BUILT_IN["skew"].source))
    with pytest.raises(policybench.UsageError, match="source of fma has changed"):
        policybench.sweep(resume=interrupted)


def test_resuming_takes_no_other_settings(interrupted):
    with pytest.raises(policybench.UsageError, match="cannot be used with rounds"):
        policybench.sweep(resume=interrupted, rounds=4)


def test_a_damaged_journal_line_is_named_and_can_be_deleted(interrupted):
    journal = interrupted / "journal.jsonl"
    good = journal.read_bytes()
    journal.write_bytes(good + b"\0\0\0\n")
    with pytest.raises(policybench.UsageError, match=r"journal\.jsonl is damaged at line 2"):
        policybench.load(interrupted)
    journal.write_bytes(good)
    assert policybench.sweep(resume=interrupted).complete
