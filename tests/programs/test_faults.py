"""Whatever fails inside the library, the program runs as it would, and the user is told why."""

import itertools
import json
import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import policybench
from policybench.errors import PolicybenchError
from policybench.model.policy_table import table_text
from policybench.programs.intercept import causes, library
from policybench.programs.intercept.log import read_logs
from policybench.programs.intercept.program import preloading
from tests.programs.conftest import HERE, built
from tests.programs.test_apply import preloaded, rule

WRAPPED = "malloc allocate calloc realloc strdup fopen open write close atexit pthread_atfork"
STEPS = [
    "wins",
    "fixed",
    "tight",
    "partition",
    "small",
    "graph",
    "edited",
    "steps=12",
    "edits",
    "tight-updates",
    "chain",
    "captured=",
]
CAUSES = {
    "driver": "The driver's cu",
    **dict.fromkeys(["open", "fopen"], "Too many open files"),
    "write": "No space left on device",
    "close": "Input/output error",
}


@pytest.fixture(scope="module")
def faulty(build, tmp_path_factory):
    path = tmp_path_factory.mktemp("faulty") / library.NAME
    wraps = ",".join(f"--wrap={name}" for name in [*WRAPPED.split(), "own_symbol"])
    flags = "-O0", "-U_FORTIFY_SOURCE", f"-Wl,{wraps}", str(HERE / "faults.c")
    return replace(build, library=library.build(path, *flags))


def with_fault(build, folder, fault, settings):
    """What the program saw, what the user is told, and which function failed."""
    environment = preloading(build.library, {**settings, "LOG": causes.prepare(folder)})
    environment |= {"FAULT": str(fault), "FAULT_FILE": str(folder / "fault")}
    done = subprocess.run([build.program, *STEPS], env=environment, capture_output=True, timeout=20)
    assert (done.returncode, done.stderr) == (0, b""), fault
    logs = list(read_logs(folder))
    said = [causes.failed_write(folder), *(n for log in logs for n in [*log.notes, *log.gaps])]
    said += [site.left_alone for log in logs for site in log.sites.values()]
    said += [each.obstacle and "refused" for log in logs for each in log.captures.values()]
    failed = (folder / "fault").read_text() if (folder / "fault").exists() else None
    return json.loads(done.stdout), " ".join(filter(None, said)), failed


@pytest.mark.parametrize("sign", [1, -1], ids=["once", "from then on"])
@pytest.mark.parametrize("mode", ["watch", "apply"])
def test_each_call_of_the_librarys_fails_in_turn(faulty, tmp_path, mode, sign):
    table = tmp_path / "table.toml"
    table.write_text(table_text([rule(), rule(4, "SPREAD", last=256)]))
    settings = (
        {"CUPTI": faulty.driver, "CAPTURE": "scale", "CAPTURE_BYTES": 10**7}
        if mode == "watch"
        else {"TABLE": table}
    )
    usual, said_anyway, _ = with_fault(faulty, tmp_path / "0", 0, settings)
    kinds = set()
    for place in itertools.count(1):
        seen, said, failed = with_fault(faulty, tmp_path / str(place), sign * place, settings)
        if not failed:
            break
        kinds.add(failed)
        assert (seen["work"], seen["crowded"]) == (usual["work"], 0), (place, failed)
        assert sum(seen["policies"]) == sum(usual["policies"]), (place, failed)
        if said == said_anyway:  # then it made no difference
            assert seen["policies"] == pytest.approx(usual["policies"], abs=100 * (mode == "watch"))
        else:
            assert re.search(
                CAUSES.get(failed, "memory") + "|unknown_|cannot be copied|refused", said
            )
    assert place > 50 and kinds >= {"driver", "write", "open", "allocate", "calloc", "atexit"}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("cuptiActivityRegisterCallbacks", "CUPTI would not start"),
        ("cuptiActivityEnable", "CUPTI would not start timing"),
        ("cuptiActivityDisable", "CUPTI would not stop timing"),
        ("cuptiActivityFlushAll", "would not hand over its records"),
        ("cuptiActivityGetNumDroppedRecords", "would not hand over its records"),
        ("cuptiActivityGetNextRecord", "could not read its own records"),
        ("zero-times", "gave them no times"),
        ("drops-records", "CUPTI dropped"),
    ],
)
def test_what_cupti_did_not_time_is_not_called_nothing_to_gain(
    watched, monkeypatch, capfd, call, cause
):
    monkeypatch.setenv("STAND_IN", call)
    try:
        run, seen = watched("wins plain graph")
        said = str(run)
    except PolicybenchError as error:
        said, seen = str(error), json.loads(capfd.readouterr().out)
    assert seen["work"] == 1440 and cause in said and "Nothing to gain" not in said
    assert "These rules save" not in said or call == "cuptiActivityDisable"


@pytest.mark.parametrize(
    ("steps", "cause"),
    [("small-files", "File too large"), ("no-files", "Too many open files")],
)
def test_a_failed_write_ends_the_watch_and_no_saving_is_claimed(watched, steps, cause):
    run, seen = watched(f"wins pause {steps} plain pause wins")
    assert run.meta["program"]["exit_statuses"] == [0] and seen["policies"] == [180, 270, 90, 0]
    assert "saving was not measured" in str(run) and cause in str(run) and "%" not in str(run)


def test_a_watch_says_when_there_are_too_many_shapes(build, tmp_path):
    preloaded(build, "steps=50010 ever-new", CUPTI=build.driver, LOG=tmp_path)
    (log,) = read_logs(tmp_path)
    assert "over 50,000 launch shapes" in " ".join(log.gaps) and len(log.subjects) == 50_000


def test_no_thread_can_be_started(build, tmp_path):
    environment = preloading(build.library, {"CUPTI": build.driver, "LOG": tmp_path})
    line = f"ulimit -s 900000 && ulimit -v 500000 && exec {build.program} wins"
    printed = subprocess.check_output(["sh", "-c", line], env=environment)
    assert json.loads(printed)["policies"] == [0, 180, 0, 0]
    assert "no thread could be started" in " ".join(next(read_logs(tmp_path)).notes)


def test_a_thread_is_cancelled_in_mid_launch(build, tmp_path):
    environment = preloading(build.library, {"CUPTI": build.driver, "LOG": tmp_path})
    done = subprocess.run([build.program, "cancel", "wins"], env=environment, timeout=20, stdout=-1)
    assert json.loads(done.stdout)["work"] == 30_180


def test_a_message_to_a_closed_pipe_does_not_kill_the_program(build):
    reader, writer = os.pipe()
    os.close(reader)
    environment = preloading(build.library, {"TABLE": "missing.toml"})
    assert subprocess.run([build.program], env=environment, stderr=writer).returncode == 0


def test_a_driver_before_12_4_is_named(tmp_path):
    old = built(tmp_path, "-DOLD_DRIVER", "-O0")
    (table := tmp_path / "table.toml").write_text(table_text([rule()]))
    seen, said = preloaded(old, "wins", TABLE=table)
    assert seen["policies"] == [0, 180, 0, 0] and "needs driver 550 (CUDA 12.4)" in said


def test_watch_and_doctor_name_the_driver_that_they_need(script, monkeypatch):
    from policybench.programs.doctor import watch_findings
    from tests import scripted

    script()
    old = replace(scripted.CARDS[0], cuda_version="12.2")
    monkeypatch.setattr(scripted, "CARDS", (old,))
    with pytest.raises(PolicybenchError, match=r"need driver 550 .* has CUDA 12\.2"):
        policybench.watch(["touch", "ran"])
    assert not Path("ran").exists() and not watch_findings([old])[-1].ok
