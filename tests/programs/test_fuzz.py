"""Damaged tables and logs. FUZZ_FACTOR makes these tests that many times longer."""

import os
import random
import shutil
from contextlib import suppress

import pytest

from policybench.api.run import parts_of
from policybench.errors import UsageError
from policybench.model.policy_table import read_table, table_text
from policybench.model.rule import rule_for
from policybench.programs.intercept.applied import Applied
from policybench.programs.intercept.log import read_logs
from policybench.programs.kinds import Program
from policybench.programs.watch.from_logs import NothingTimed, run_from_logs
from policybench.programs.watch.log_folder import Watch, WatchLogs
from tests.programs.fuzz import mutated
from tests.programs.test_apply import preloaded, rule

FACTOR = int(os.environ.get("FUZZ_FACTOR", 1))
RULES = [rule(252, symbol="g*m", last=288), rule(8, "SPREAD", independent_blocks=True)]
METHOD = {"seed": 1, "threshold": 0.02}
WATCH = Watch("2026-01-01T00:00:00+00:00", Program(("x",), {}, (0,)), METHOD, (), {}, None)


def test_the_library_reads_a_table_as_python_does_or_not_at_all(sanitized, tmp_path):
    build, rng, path = sanitized("address,undefined"), random.Random(1), tmp_path / "table.toml"
    sound, agreed = table_text(RULES).partition("version")[1:], 0
    for _ in range(300 * FACTOR):
        path.write_bytes(mutated("".join(sound).encode(), rng))
        seen, said = preloaded(build, "wins", TABLE=path)
        if said.endswith("No launch is changed.\n"):
            assert seen["policies"][1] == 180
            continue
        with suppress(UsageError):
            found = rule_for(read_table(path), "Stand-in GPU", rule().launch)
            assert bool(seen["policies"][2]) == bool(found and found.policy == "LOAD_BALANCING")
            agreed += 1
    assert agreed > 20


def damaged_copy(sound, folder, rng):
    shutil.copytree(sound, folder, symlinks=True)
    victim = rng.choice(sorted(folder.glob("*.*")))
    victim.write_bytes(mutated(victim.read_bytes(), rng))
    return folder


def test_damaged_logs_are_read_as_far_as_they_go(build, tmp_path):
    rng, table = random.Random(1), tmp_path / "table.toml"
    table.write_text(table_text(RULES))
    for name, settings in ("watch", {"CUPTI": build.driver}), ("apply", {"TABLE": table}):
        (sound := tmp_path / name).mkdir()
        preloaded(build, "wins ties steps=20 edits chain", LOG=sound, **settings)
        for number in range(200 * FACTOR):
            folder = damaged_copy(sound, tmp_path / f"{name}-{number}", rng)
            assert Applied(RULES, list(read_logs(folder)), "").lines()


@pytest.fixture
def sound(build, tmp_path, monkeypatch):
    monkeypatch.setattr("policybench.api.publish.publish", lambda *_: None)
    (folder := tmp_path / "sound").mkdir()
    preloaded(build, "wins steps=20 edits chain", CUPTI=build.driver, LOG=folder)
    return folder


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_damaged_logs_make_a_run_or_say_that_nothing_was_timed(sound, tmp_path):
    rng, runs = random.Random(1), 0
    for number in range(8 * FACTOR):
        files = WatchLogs(tmp_path / str(number) / "policybench-logs")
        damaged_copy(sound, files.of_replicate(0), rng)
        with suppress(NothingTimed):
            run = run_from_logs(files, WATCH)
            runs += bool(str(run)) and parts_of(run)[0].meta.complete
    assert runs > 4


def test_impossible_records_are_left_out(sound, tmp_path):
    files, (before,) = WatchLogs(tmp_path / "damaged" / "policybench-logs"), read_logs(sound)
    log = shutil.copytree(sound, files.of_replicate(0), symlinks=True) / before.path.name
    before.traced["end_ns"][:2] = 0, 2**63
    before.traced["halvings"][2] = before.launches["halvings"][0] = 200
    before.traced.tofile(log.with_suffix(".kernels"))
    before.launches.tofile(log.with_suffix(".launches"))
    with log.open("a") as lines:
        print("segment", *before.segments[0], file=lines)

    (after,) = read_logs(log.parent)
    assert len(after.traced) == len(before.traced) - 3
    assert len(after.launches) == len(before.launches) - 1
    assert parts_of(run_from_logs(files, WATCH))[0].meta.complete
