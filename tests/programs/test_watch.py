"""`watch`, on a program that is linked to a stand-in driver."""

import os
import re
import signal
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

import policybench
from policybench.api.run import parts_of
from policybench.report.presenters.base import presenter_of
from policybench.report.text.blocks import as_text
from tests.drive import finish, start


def wins(run):
    return run.verdicts.query("verdict == 'faster'")


def saved_percent(screen):
    return float(re.search(r"[Tt]hese rules save (.+?)% ", str(screen))[1])


def test_the_screen_answers_each_question(watched):
    run, seen = watched("wins ties big plain rare")
    assert seen["policies"] == [180, 271, 270, 0] and seen["work"] == 721
    (win,) = wins(run).itertuples()
    assert (win.policy, win.cluster_size, win.blocks) == ("LOAD_BALANCING", 4, 264)
    assert win.ratio == pytest.approx(0.7, abs=0.01) and set(run.control["verdict"]) == {"same"}
    screen = str(policybench.load(run.path))
    assert saved_percent(screen) == pytest.approx(7.5, abs=0.15)
    for text in "264 blocks: LOAD_BALANCING, 10.", "policybench verify", "One replicate only":
        assert text in screen
    # Whether the table of kernels finds room on the screen depends on the length of the paths.
    presenter = presenter_of(parts_of(run)[0])
    for text in "% of it in clusters)", "one block per SM", "no clusters":
        assert text in as_text(presenter.answer("screen"))
    assert "No other process was seen on the GPU." in presenter.trust()
    (entry,) = parts_of(run)[0].policy_table
    assert (entry.gpu, entry.launch.symbol, entry.launch.grid) == (
        "Stand-in GPU",
        "gemm",
        (264, 1, 1),
    )
    with pytest.warns(UserWarning, match="One replicate"):
        assert list(policybench.verdicts(run)["verdict"]).count("faster") == 1


def test_every_command_reads_a_watched_run(build, script, cli):
    script(cupti_path=str(build.driver))
    for out in "ab":
        command = [build.program, "wins", "rare", "sync", "graph"]
        policybench.watch(command, replicates=2, out=f"runs/{out}")
    for line in (
        "show runs --all",
        "report runs",
        "explain runs/a",
        "compare runs/a runs/b",
        "history runs",
    ):
        assert cli(line).returncode == 0, line
    run = policybench.load("runs/a")
    assert list(run.best["policy"]).count("LOAD_BALANCING") == 2
    assert "One replicate" not in str(run)
    assert "watch --replicates=2" in presenter_of(parts_of(run)[0]).reproduction().command


@pytest.mark.parametrize(
    ("steps", "per_thread"), [("fixed", 0), ("by-dlsym wins", 0), ("per-thread wins", 180)]
)
def test_each_way_of_launching_is_reached(watched, steps, per_thread):
    run, seen = watched(steps)
    assert len(wins(run)) == 1 and seen["per_thread"] == per_thread


def test_a_graph_is_timed_under_each_arm_and_stays_in_order(watched):
    run, seen = watched("graph")
    (win,) = wins(run).itertuples()
    assert (win.launch, round(win.baseline_us), round(win.ratio, 1)) == ("graph", 20, 0.7)
    assert (seen["work"], seen["waits"], seen["executables"]) == (1080, 1, 0)
    assert list(run.control["verdict"]) == ["same"]


def test_a_node_that_is_disabled_stays_so(watched):
    run, seen = watched("edited")
    assert seen["work"] == 900 and list(run.kernels["count"]) == [360] and len(wins(run)) == 1


@pytest.mark.parametrize("steps", ["edits", "updates"])
def test_a_graph_that_is_edited_in_place_is_judged_at_each_of_its_grids(watched, steps):
    run, seen = watched(steps)
    assert seen["work"] == 600 * 21 + 1 and seen["executables"] == 0 and not run.warnings[1:]
    verdicts = run.verdicts.set_index("blocks")["verdict"].to_dict()
    assert verdicts == {200: "slower", 248: "faster", 264: "faster"}
    assert set(run.kernels["count"]) == {600}


def test_a_node_that_is_sometimes_disabled_is_judged_where_it_runs(watched):
    run, _ = watched("sometimes-off edits")
    assert list(run.verdicts.sort_values("blocks")["verdict"]) == ["slower", "faster", "faster"]


def test_an_edit_that_cannot_be_copied_leaves_the_programs_executable(watched, monkeypatch):
    monkeypatch.setenv("STAND_IN", "cuGraphNodeFindInClone")
    run, seen = watched("edits")
    assert seen["work"] == 600 * 21 + 1 and seen["policies"] == [0, 1800, 0, 0]
    assert "cannot be copied" in str(run) and "Not measured" in str(run)


def test_the_whole_of_a_long_run_decides(watched):
    (row,) = watched("drifts")[0].verdicts.itertuples()
    assert row.verdict == "slower" and row.ratio == pytest.approx(1.167, abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_rare_launches_that_take_most_of_the_time_are_no_stalls(watched, seed):
    run, _ = watched("rarely-heavy", seed=seed)
    assert wins(run).empty and "These rules save" not in str(run)


def test_a_saving_counts_only_the_launches_that_gain(watched):
    saving = parts_of(watched("wins sync tying-graph")[0])[0].saving
    assert 0.0005 < saving.low < 0.00078 < saving.high < 0.0012


def test_with_partitions_a_grid_that_fits_at_once_is_not_spread(watched):
    assert watched("small partition small wins")[1]["policies"] == [0, 180, 360, 0]


@pytest.mark.parametrize(
    ("step", "policy", "reason"),
    [
        ("cooperative", 1, "cooperative launch"),
        ("collective", 1, "a collective"),
        ("newer", 3, "does not know its policy"),
        ("tight", 2, "may wait for each other"),
    ],
)
def test_what_could_come_to_harm_is_left_alone_and_listed(watched, step, policy, reason):
    run, seen = watched(step)
    assert seen["policies"][policy] == 180 and "Left alone" in str(run) and reason in str(run)


def test_independent_blocks_lets_a_tight_grid_be_tried(watched):
    assert watched("tight", independent_blocks=True)[1]["policies"] == [0, 90, 90, 0]


def test_nothing_to_gain_is_one_line(watched):
    assert "Nothing to gain: no other policy is clearly faster." in str(watched("ties")[0])
    assert "Nothing to gain: the program launched no cluster kernel." in str(watched("plain")[0])


def test_a_warm_up_a_duration_and_a_selection(watched):
    run, seen = watched("ties pause wins pause ties", skip=0.35, duration=0.7)
    assert list(run.cells["cluster_size"]) == [4] and seen["policies"] == [0, 450, 90, 0]
    assert "while it was watched" in str(watched("plain pause wins", duration=0.2)[0])
    assert "Not measured" in str(watched("wins", kernel="other")[0])
    run, seen = watched("wins big", kernel="G*MM")
    assert len(wins(run)) == 1 and seen["policies"][1] == 270


def test_forks_execs_and_lookups_behave_as_without_it(watched):
    run, seen = watched("lookups invalid ties fork pause exec wins second-gpu wins")
    first, second = run.runs
    assert seen["work"] == 360 and list(first.kernels["count"]) == [180, 180]
    assert len(wins(first)) == len(wins(second)) == 1 and first.path.parent == second.path.parent


def test_a_killed_program_leaves_what_was_flushed(watched):
    run, _ = watched("wins pause killed", replicates=3)
    assert run.meta["program"]["exit_statuses"] == [137] and len(wins(run)) == 1


def test_a_program_that_failed_is_not_cleared_as_a_whole(watched):
    assert "Not measured: the program ended with status 137" in str(
        watched("plain pause killed")[0]
    )
    assert "Nothing to gain before it ended with status 137" in str(watched("ties pause killed")[0])


@pytest.mark.parametrize(
    "steps",
    ["wins profiler", "wins clock profiler", "wins subscribe ties", "wins subscribe-v2 ties"],
)
def test_a_profiler_of_its_own_ends_the_watch(watched, steps):
    run, seen = watched(steps)
    assert len(wins(run)) == 1
    assert "started a profiler of its own" in str(run) and seen["policies"] == [0, 270, 90, 0]


def test_input_output_signals_and_status_are_the_programs(build, tmp_path):
    code = (
        "import signal, subprocess, sys, time\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\n"
        f"subprocess.run(['{build.program}', 'wins'], stdout=subprocess.DEVNULL)\n"
        "print(input(), sys.argv[1], flush=True); time.sleep(60)"
    )
    command = ("watch", "--", sys.executable, "-c", code, "--help")
    process = start({"cupti_path": str(build.driver)}, *command, cwd=tmp_path, stdin=PIPE)
    print("hello", file=process.stdin, flush=True)
    assert process.stdout.readline() == "hello --help\n"
    os.kill(process.pid, signal.SIGTERM)
    result = finish(process)
    assert (result.returncode, result.stdout) == (7, "") and "(exit status 7)" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_arrives_once(build, tmp_path, number):
    code = (
        "import signal, time\n"
        f"got = []; signal.signal({int(number)}, lambda *_: got.append(1))\n"
        "print(flush=True); time.sleep(1); print(len(got))"
    )
    scripted, command = {"cupti_path": str(build.driver)}, ("--", sys.executable, "-c", code)
    process = start(scripted, "watch", *command, cwd=tmp_path, start_new_session=True)
    process.stdout.readline()
    os.killpg(process.pid, number)
    assert finish(process).stdout == "1\n"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("watch", 2, "a program and its arguments"),
        ("watch -- no-such-program", 2, "Cannot run no-such-program"),
        ("watch --skip soon -- true", 2, "skip: 'soon'"),
        ("watch -- sh -c 'exit 5'", 5, "never started CUDA"),
    ],
)
def test_bad_input(build, script, cli, line, status, message):
    script(cupti_path=str(build.driver))
    result = cli(line)
    assert result.returncode == status and message in result.stderr
    assert not list(Path().glob("results/*"))


def test_doctor_names_a_missing_compiler(cli, monkeypatch):
    monkeypatch.setenv("POLICYBENCH_CACHE", "off")
    monkeypatch.setattr("shutil.which", lambda name: None)
    assert "apt install gcc" in cli("doctor").stdout


def test_a_log_that_was_cut_short_does_not_show_that_there_was_no_cluster_launch(watched):
    assert "Nothing to gain" not in str(watched("plain pause wins exec plain")[0])
