"""We replace or delete only what we made, lose nothing that was measured, and leak nothing."""

import json
import os
import time
from pathlib import Path

import pytest

import policybench
from policybench.cache_folder import cache_folder
from policybench.errors import PolicybenchError, UsageError
from policybench.model.policy_table import read_table, table_text
from policybench.model.rule import disagreeing
from policybench.programs.apply import export
from policybench.programs.intercept import causes
from policybench.store.ownership import MANIFEST
from tests.drive import finish, start
from tests.programs.test_apply import rule

METRIC = r'"elapsed_us": (\d+)'


@pytest.fixture(autouse=True)
def table(build, script):
    script(cupti_path=str(build.driver), plots=True)
    Path("table.toml").write_text(table_text([rule()]))


def verify(command, **options):
    return policybench.verify("table.toml", command, progress=False, **options)


@pytest.mark.parametrize("command", [policybench.watch, verify])
@pytest.mark.parametrize("name", ["logs/0/1.log", "summary.csv", "run.json", "policies.toml"])
def test_what_the_program_writes_into_the_run_stays(build, command, name):
    line = f"mkdir -p run/logs/0; echo mine >run/{name}; {build.program} wins"
    run = command(["sh", "-c", line], out="run")
    assert Path("run", name).read_text() == "mine\n"
    assert policybench.load("run").path == run.path and read_table(run.path / "policies.toml")


@pytest.mark.parametrize("name", ["rebuild.sh", "source/my.c", "policybench.sh"])
@pytest.mark.parametrize("is_exported", [False, True])
def test_an_export_refuses_the_users_files_by_name(name, is_exported):
    for _ in range(2 * is_exported):
        export("table.toml", Path("ship"))
    Path("ship/source").mkdir(parents=True, exist_ok=True)
    Path("ship", name).write_text('#include "policybench.h"')
    with pytest.raises(UsageError, match=f"{name} is in the way"):
        export("table.toml", Path("ship"))
    assert Path("ship", name).read_text() == '#include "policybench.h"'


def test_an_edit_is_kept_in_a_copy_that_has_lost_its_manifest():
    export("table.toml", Path("ship"))
    Path("ship", MANIFEST).unlink()
    Path("ship/source/log.c").write_text("edited")
    with pytest.raises(UsageError, match=r"log\.c is in the way"):
        export("table.toml", Path("ship"))
    assert Path("ship/source/log.c").read_text() == "edited"


def test_logs_stay_while_the_program_writes_them(build, cli):
    line = f"{build.program} wins ready; read _; {build.program} wins"
    options = {"cupti_path": str(build.driver)}
    process = start(options, "watch", "--out", "run", "--", "sh", "-c", line, stdin=-1)
    assert process.stdout.readline() == "ready\n"
    process.kill()
    process.wait()
    assert "still being watched" in cli("show run").stderr
    finish(process)
    while causes.is_written_to([Path("run/policybench-logs/0")]):
        time.sleep(0.01)
    assert list(policybench.load("run").kernels["count"]) == [360]


def test_logs_that_gave_no_run_are_kept(build):
    line = f"{build.program} wins; sed -i 2s/gpu/GPU/ $POLICYBENCH_LOG/*.log"
    with pytest.raises(PolicybenchError, match="A log is damaged"):
        policybench.watch(["sh", "-c", line], out="run")
    assert list(Path("run").rglob("*.kernels"))


def test_the_pairs_before_a_failure_are_stored(build):
    line = f"{build.program} wins; echo >>runs; echo 1.2; test $(wc -l <runs) -le 34"
    with pytest.raises(UsageError, match="status 1"):
        verify(["sh", "-c", line], metric="^([0-9.]+)$", out="run")
    run = policybench.load("run")
    assert len(run.pairs) == 16 and "cut short" in str(run)


def test_one_pair_is_stored_too(build):
    line = f"{build.program} wins; echo >>runs; test $(wc -l <runs) -le 4"
    with pytest.raises(UsageError, match="status 1"):
        verify(["sh", "-c", line], out="run")
    assert "unclear after 1 pair" in str(policybench.load("run"))


def test_a_second_command_is_refused_the_folder_at_its_start(build, cli):
    line = f"echo; read _; {build.program} wins"
    options = {"cupti_path": str(build.driver)}
    first = start(options, "watch", "--out", "run", "--", "sh", "-c", line, stdin=-1)
    first.stdout.readline()
    for second in "watch --out run -- touch ran", "verify table.toml --out run -- touch ran":
        assert "Another policybench" in cli(second).stderr and not Path("ran").exists()
    assert "Another policybench" in cli("sweep --out run").stderr
    assert finish(first).returncode == 0


def test_a_report_replaces_only_a_report(build, cli):
    verify([build.program, "wins"], runs=2, out="run")
    assert [cli("report run").returncode for _ in range(2)] == [0, 0]
    Path("report.html").write_text("mine")
    assert cli("report run").returncode == 2 and Path("report.html").read_text() == "mine"
    assert cli("report run -o report.html").returncode == 0


@pytest.mark.parametrize("command", [policybench.watch, verify])
def test_secrets_reach_the_program_alone(build, cli, monkeypatch, command):
    monkeypatch.setenv("MY_API_KEY", "hunter2-by-variable")
    line = f'test "$TOKEN$2" = hunter2hunter2 && {build.program} wins'.replace(
        "hunter2", "hunter''2"
    )
    words = ["env", "TOKEN=hunter2", "sh", "-c", line, "-", "--api-key", "hunter2"]
    command([*words, "hunter2-by-variable"], out="run")
    assert b"hunter2" not in b"".join(p.read_bytes() for p in Path("run").iterdir())

    stored = Path("run/run.json")  # as release 0.1 wrote it
    stored.write_text(stored.read_text().replace("TOKEN=<secret>", "TOKEN=hunter2"))
    shown = [cli(f"show run {flag}").stdout for flag in ("--all", "--format markdown")]
    cli("report run")
    shown += [Path("report.html").read_text(), json.dumps(policybench.load("run").meta)]
    assert not any("hunter2" in each for each in shown) and "Put back" in shown[2]


def test_an_error_does_not_repeat_a_secret(cli):
    for line in "TOKEN=hunter2hunter2 true", "sh -c 'echo $1; false' --token hunter2hunter2":
        result = cli(f"verify table.toml -- {line}")
        assert result.returncode == 2 and "hunter2" not in result.stderr


def test_captures_and_the_cache_are_the_owners_alone(build, monkeypatch, tmp_path):
    monkeypatch.delenv("POLICYBENCH_CACHE", raising=False)
    before = os.umask(0)
    try:
        policybench.watch([build.program, "captured="], capture="scale", out="run")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "new/cache"))
        folder = cache_folder()
    finally:
        os.umask(before)
    private = [Path("run/capture"), *Path("run").rglob("memory-*"), folder, *folder.parents[:3]]
    assert len(private) > 5 and not any(path.stat().st_mode & 0o077 for path in private)
    folder.chmod(0o777)
    assert cache_folder() is None


def test_a_large_table_is_checked_in_near_linear_time():
    policies = ["SPREAD", "LOAD_BALANCING"] * 5000
    by_grid = [rule(at + 1, policy) for at, policy in enumerate(policies)]
    by_name = [rule(8, policy, symbol=f"*k{at}_") for at, policy in enumerate(policies)]
    began_s = time.process_time()
    assert disagreeing(by_grid) is None and disagreeing(by_name) is None
    assert disagreeing([*by_grid, rule(7, "DEFAULT")]) == (6, 10_000)
    assert time.process_time() - began_s < 5


def test_verify_passes_only_a_table_that_is_shown_to_be_fine(build, cli):
    def status(steps, figure):
        line = f"{build.program} {steps}; echo {figure}"
        return cli(
            f"verify table.toml --runs 5 --metric '^([0-9.]+)$' -- sh -c '{line}'"
        ).returncode

    assert (status("wins", "1.2"), status("wins", "1.2000")) == (1, 0)
    Path("table.toml").write_text(table_text([rule(264 + at) for at in range(10)]))
    assert status("wins", "1.2000") == 1
    assert verify([build.program, "wins"], metric=METRIC).verified["passed"].all()


def test_verified_runs_are_compared_by_their_metric(build):
    base, new = (verify([build.program, *["wins"] * times], metric=METRIC) for times in (1, 2))
    assert set(policybench.compare(base, new)["status"]) == {"regressed"}
    with pytest.raises(UsageError, match="measure different things"):
        policybench.compare(base, verify([build.program, "wins"], runs=2))


def test_an_empty_capture_is_refused(cli):
    assert cli("watch --capture '' -- true").returncode == 2
