"""Where kernels overlap, `watch` goes by the program's time. The stand-in's clock is the truth."""

import subprocess

import pytest

import policybench
from policybench.api.run import parts_of
from policybench.model.policy_table import table_text
from policybench.programs.intercept.program import preloading
from tests.programs.test_apply import preloaded


def ruled_blocks(run):
    return [rule.launch.blocks for rule in parts_of(run)[0].policy_table]


def real_saving(build, steps, run):
    table = run.path / "policies.toml"
    table.write_text(table_text(parts_of(run)[0].policy_table))
    plain, applied = (preloaded(build, steps, TABLE=each)[0] for each in ("", table))
    return 1 - applied["elapsed_us"] / plain["elapsed_us"]


def test_a_kernel_that_gains_at_its_neighbours_cost_gets_no_rule(watched):
    run, _ = watched("steals")
    assert list(run.verdicts["verdict"]) == ["slower"] and not ruled_blocks(run)
    assert set(run.windows["timed_by"]) == {"events"} and set(run.samples["policy"]) == {"UNSET"}


@pytest.mark.parametrize("steps", ["chain", "chain-graph", "between=none chain"])
def test_each_shape_of_a_chain_is_judged_by_what_it_does_to_the_step(build, watched, steps):
    run, seen = watched(steps)
    assert list(run.verdicts["verdict"]) == ["faster", "slower", "same"]
    assert ruled_blocks(run) == [100] and set(run.control["verdict"]) <= {"same", "unclear"}
    saving = parts_of(run)[0].saving
    assert saving.share == pytest.approx(real_saving(build, steps, run), abs=0.004)
    assert saving.low < saving.share < saving.high
    assert seen["traced"] < seen["work"] / 10 and set(run.kernels["count"]) == {600, 1800}


@pytest.mark.parametrize("between", ["sync,pause", "pause"])
def test_the_hosts_pauses_are_no_part_of_a_window(watched, between):
    run, _ = watched(f"between={between} chain")
    assert ruled_blocks(run) == [100]
    assert parts_of(run)[0].saving.share == pytest.approx(4 / 60.3, abs=0.005)
    assert "wall time can fall by at most" in str(run)


@pytest.mark.parametrize("steps", ["chain", "chain-graph"])
def test_nor_is_what_the_host_does_before_it_waits(watched, steps):
    run, _ = watched(f"between=work,sync {steps}")
    assert parts_of(run)[0].saving.share == pytest.approx(4 / 60.3, abs=0.005)


def test_nor_is_the_update_of_an_edited_graph(watched, monkeypatch):
    monkeypatch.setenv("STAND_IN", "edits-take-time")
    run, _ = watched("edited-at-each-step")
    assert parts_of(run)[0].saving.share == pytest.approx(0.3, abs=0.015)


def test_windows_that_end_in_the_last_wait_are_kept(watched, monkeypatch):
    monkeypatch.setenv("STAND_IN", "events-take-time")
    run, _ = watched("between=none steps=400 chain-graph sync-first quits")
    assert ruled_blocks(run) == [100]


def test_batches_that_vary(build, watched):
    run, _ = watched("steps=900 batches")
    assert ruled_blocks(run) == [12]
    real = real_saving(build, "steps=900 batches", run)
    assert parts_of(run)[0].saving.share == pytest.approx(real, abs=0.002)


def test_threads_on_their_own_default_streams(watched):
    assert ruled_blocks(watched("steps=3000 chain-threads")[0]) == [100]


def test_the_ranks_of_a_program_are_pooled_and_get_their_arms_alike(build, script):
    script(cupti_path=str(build.driver))
    run = policybench.watch(["sh", "-c", f"{build.program} chain & {build.program} chain; wait"])
    assert ruled_blocks(run) == [100] and run.kernels["count"].min() == 1200
    first, second = run.windows.query("cell == 1")["policy"].to_numpy().reshape(2, -1)
    assert (first == second).all()


def test_a_shape_that_ran_alone_at_first_is_judged_where_it_overlaps(watched):
    assert not ruled_blocks(watched("wins steps=3000 steals")[0])


def test_a_long_run_is_watched_only_in_part_and_counted_whole(watched):
    run, seen = watched("long")
    assert seen["traced"] < 0.8 * seen["work"] and len(run.windows) <= 1024
    assert run.kernels["count"].sum() == pytest.approx(seen["work"], rel=0.5)
    assert parts_of(run)[0].saving.share == pytest.approx(0.3, abs=0.01)


def test_a_launch_under_way_as_a_rest_begins_does_not_leave_tracing_on(watched, monkeypatch):
    monkeypatch.setenv("STAND_IN", "slow-to-resume")
    run, _ = watched("long")
    assert parts_of(run)[0].saving.share == pytest.approx(3 / 10.05, abs=0.001)


@pytest.mark.parametrize("duration", [None, 0.3], ids=["in a rest", "after the duration"])
def test_work_that_is_not_watched_is_no_part_of_the_window_before_it(watched, duration):
    run, _ = watched("between=none steps=3000 long-chain", duration=duration)
    assert ruled_blocks(run) == [100] and run.meta["program"]["exit_statuses"] == [0]
    assert parts_of(run)[0].saving.share == pytest.approx(4 / 60.3, abs=0.002)


def test_a_graphs_launches_are_counted_while_they_are_not_watched(watched):
    run, seen = watched("between=sync,sleep steps=15000 chain-graph steps=500" + " chain-graph" * 6)
    assert seen["traced"] < 6 * 18000 / 64 and ruled_blocks(run) == [100]
    assert run.kernels["count"].min() == pytest.approx(18000, rel=0.02)
    assert parts_of(run)[0].saving.share == pytest.approx(4 / 60.3, abs=0.005)


def test_a_burst_of_launches_does_not_hide_the_work_that_follows(watched):
    assert parts_of(watched("burst plain-for-long")[0])[0].saving.share < 0.025


def test_launches_beside_new_graphs_are_not_counted_twice(watched):
    kernels = watched("burst new-graphs")[0].kernels.set_index("blocks")
    assert kernels.loc[528, "count"] == pytest.approx(10000, rel=0.25)


def test_no_event_is_a_barrier_between_the_programs_streams(watched):
    run, seen = watched("legacy")
    assert run.meta["program"]["exit_statuses"] == [0] and seen["events"] > 400


def test_a_signals_handler_may_exit_in_mid_launch(build, tmp_path):
    environment = preloading(build.library, {"CUPTI": build.driver, "LOG": tmp_path})
    command = [build.program, "exit-in-handler", "steps=100000000", "chain"]
    for _ in range(10):
        assert subprocess.run(command, env=environment, timeout=10).returncode == 0
