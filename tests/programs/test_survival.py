"""Signals, odd ways to start and to end, and a watch that is stopped before it has made its run."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

import policybench
from policybench.errors import PolicybenchError
from policybench.model.policy_table import table_text
from policybench.programs.intercept import causes, library
from tests import scripted
from tests.drive import ROOT, finish, start
from tests.programs.test_apply import rule
from tests.programs.test_watch import wins

ENDING = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT]
OTHERS = [signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM]


@pytest.fixture
def started(build, script):
    """A command of policybench's on a program. Returns its process."""
    script(cupti_path=str(build.driver), plots=True)
    Path("table.toml").write_text(table_text([rule()]))

    def begin(command, *program, **options):
        words = {
            "watch": ["watch", "--replicates=3", "--out", "run"],
            "apply": ["apply", "table.toml"],
            "verify": ["verify", "table.toml", "--out", "run"],
        }[command]
        return start({"cupti_path": str(build.driver)}, *words, "--", *program, **options)

    return begin


def wait_for(pattern):
    for _ in range(3000):
        if any(Path().glob(pattern)):
            return
        time.sleep(0.01)
    raise TimeoutError(pattern)


@pytest.mark.parametrize("command", ["watch", "apply", "verify"])
def test_each_signal_reaches_the_program_once_and_sigterm_ends_the_command(started, command):
    numbers = [*OTHERS, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM]
    traps = "".join(f"trap 'echo {n} >>got; touch got-{n}' {n}; " for n in map(int, numbers))
    line = traps + "echo start >>got; until [ -e got-15 ]; do sleep 0.02; done"
    process = started(command, "sh", "-c", line)
    wait_for("got")
    for number in numbers:
        process.send_signal(number)
        wait_for(f"got-{int(number)}")
    result = finish(process)
    assert Path("got").read_text().split() == ["start", *(str(int(each)) for each in numbers)]
    assert result.returncode == {"watch": 1, "apply": 0, "verify": 143}[command]


def test_ctrl_c_reaches_a_program_that_has_left_the_process_group(started):
    process = started(
        "apply", "timeout", "20", "sh", "-c", "touch began; sleep 20", start_new_session=True
    )
    wait_for("began")
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(10) in (-signal.SIGINT, 128 + signal.SIGINT)
    finish(process)


def test_a_signal_to_every_process_reaches_such_a_program_once(started):
    line = "trap 'echo >>got' TERM; touch began; until [ -e got ]; do sleep 0.01; done; sleep 0.5"
    process = started("apply", "setsid", "sh", "-c", line)
    wait_for("began")
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    for each in (process.pid, *map(int, children)):
        os.kill(each, signal.SIGTERM)
    finish(process)
    assert Path("got").read_text() == "\n"


def test_the_locale_that_python_sets_for_itself_is_not_handed_on():
    code = "from policybench.programs.intercept.program import *; print(*without_library())"
    for given in {}, {"LC_CTYPE": "C.UTF-8"}:
        printed = subprocess.check_output([sys.executable, "-c", code], env=given, cwd=ROOT)
        assert printed.decode().split() == list(given)


@pytest.mark.parametrize("command", ["watch", "apply"])
@pytest.mark.parametrize(("step", "number"), [("interrupted", 2), ("killed", 9)])
def test_the_command_ends_by_the_signal_that_killed_the_program(
    build, started, command, step, number
):
    result = finish(started(command, build.program, "wins", "pause", step))
    assert result.returncode == -number and "LOAD_BALANCING" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_watch_that_is_stopped_in_its_analysis_can_be_opened(build, started, number):
    process = started("watch", "sh", "-c", f"{build.program} wins; exit 3")
    wait_for("run/policybench-logs/watch.json")
    while not json.loads(Path("run/policybench-logs/watch.json").read_text())["program"][
        "exit_statuses"
    ]:
        time.sleep(0.002)
    process.send_signal(number)
    result = finish(process)
    assert ("policybench show run" in result.stderr) == (number in (signal.SIGINT, signal.SIGTERM))
    run = policybench.load("run")
    assert len(wins(run)) == 1 and run.meta["program"]["exit_statuses"] == [3]
    assert Path("run/policies.toml").exists() and not Path("run/policybench-logs").exists()


def test_every_command_opens_a_watch_that_was_killed_while_its_program_ran(build, started, cli):
    process = started("watch", build.program, "wins", "pause", "ready", "pause", "pause")
    assert process.stdout.readline() == "ready\n"
    assert "still being watched" in cli("show run").stderr
    process.kill()
    assert json.loads(process.stdout.readline())["work"] == 180
    finish(process)
    for line in (
        "show {}",
        "report {}",
        "explain {}",
        "history {}",
        "compare {} run",
        "apply {} -- true",
    ):
        copy = shutil.copytree("run", line.split()[0], symlinks=True)
        if line.startswith("compare"):
            line = f"compare {{}} {shutil.copytree('run', 'other', symlinks=True)}"
        assert cli(line.format(copy)).returncode == 0, line
    assert "stopped before the program ended" in str(policybench.load("run"))


def test_the_logs_outlast_a_lack_of_memory(watched, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(PolicybenchError, match="too little memory"):
        patch.setattr("policybench.programs.watch.from_logs.by_gpu", exhausted)
        watched("wins", out="run")
    assert len(wins(policybench.load("run"))) == 1


def test_an_argument_that_is_not_utf_8_and_a_program_that_writes_into_the_run(build, started):
    line = f"touch run/its-own; {build.program} wins"
    assert finish(started("watch", "sh", "-c", line, os.fsdecode(b"\xff"))).returncode == 0
    assert len(wins(policybench.load("run"))) == 1


def test_a_worker_that_ends_with_exit_is_measured(watched):
    assert list(watched("wins quits")[0].kernels["count"]) == [180]


def test_a_sigpipe_that_the_shell_ignores_stays_ignored(started):
    apply = f"{sys.executable} -m policybench apply table.toml -- grep SigIgn /proc/self/status"
    line = f"{apply}; trap '' PIPE; {apply}; true"
    printed = subprocess.check_output(["sh", "-c", line], env={**os.environ, "PYTHONPATH": ROOT})
    assert [int(mask, 16) >> 12 & 1 for mask in printed.split()[1::2]] == [0, 1]


def test_another_process_on_the_gpu_gets_a_warning(watched, build, script, monkeypatch):
    card = replace(scripted.CARDS[0], uuid=str(uuid.UUID("01" * 16)))
    monkeypatch.setattr(scripted, "CARDS", (card,))
    assert "Another process" not in str(watched("wins")[0])
    script(cupti_path=str(build.driver), conditions={"other_processes": 2})
    assert "Another process was on the GPU" in str(watched("wins")[0])


def test_each_reason_for_a_missing_log_is_named(build, started, monkeypatch):
    def why(*command):
        with pytest.raises(PolicybenchError, match="Not measured") as raised:
            policybench.watch(command)
        return str(raised.value)

    def compiled(name, code, *flags):
        command = [*library.compiler(), "-xc", "-", *flags, "-o", name]
        subprocess.run(command, input=code, text=True, check=True)
        return str(Path(name).absolute())

    assert "in the background" in why("sh", "-c", "sleep 2 >&- 2>&- & sleep 0.1")
    (still_written_to,) = Path().glob("results/*")
    Path(shutil.copy(shutil.which("true"), "privileged")).chmod(0o4755)
    assert "setuid" in why("./privileged")
    assert "statically" in why(compiled("static", "int main() {}", "-static"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    inner = sys.executable, "-m", "policybench", "apply", "table.toml", "--", build.program, "wins"
    assert "Another policybench command" in why(*inner)
    assert "Another policybench command" in finish(started("apply", *inner)).stderr
    shim = compiled("shim.so", "void *dlsym() { return 0; }", "-shared", "-fPIC")
    monkeypatch.setenv("LD_PRELOAD", shim)
    assert "shim.so wraps dlsym too" in why("true")
    assert list(Path().glob("results/*")) == [still_written_to]


def test_the_library_avoids_a_folder_that_it_cannot_be_preloaded_from(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "build", lambda path: path)
    monkeypatch.setenv("POLICYBENCH_CACHE", str(tmp_path / "my cache"))
    assert library.library(tmp_path).parent == tmp_path
    with pytest.raises(PolicybenchError, match="no space or colon"):
        library.library(tmp_path / "my scratch")
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result([0] * 8 + [os.ST_NOEXEC, 0]))
    with pytest.raises(PolicybenchError, match="noexec"):
        library.library(tmp_path)


def test_other_processes_may_end_while_those_left_behind_are_looked_for(monkeypatch, tmp_path):
    def as_if_it_had_ended(call):
        def fail(path, *arguments, **options):
            if str(path).endswith("/environ"):
                raise ProcessLookupError
            return call(path, *arguments, **options)

        return fail

    for name in ("stat", "open"):
        monkeypatch.setattr(Path, name, as_if_it_had_ended(getattr(Path, name)))
    assert causes.still_running(tmp_path) == ""
