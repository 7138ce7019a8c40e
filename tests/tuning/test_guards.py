"""What keeps a wrong launch from winning `tune`, and a right one from losing it."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import policybench
from policybench.gpu.interface import DISAGREES, CellFailure, Conditions
from policybench.measuring import request
from policybench.measuring.visits import Busy, make_pass
from policybench.model.policies import POLICIES
from policybench.tuning.messages import Entrant, Observation
from policybench.tuning.race import Race, estimate
from policybench.tuning.request import tuning_request
from tests.scripted import ScriptedDevice, ScriptedTrial
from tests.tuning.test_race import entrants, replaying, run, steady
from tests.tuning.test_tune import FACTORY, KERNEL

SHAPES = {"cluster_size": [2, 4], "blocks_per_sm": 2, "block_size": 512, "waves": 1}
NOW = {**SHAPES, "cluster_size": 2}
"""A cluster of 4 beats it."""


def timed(cell, *times_us, checked=POLICIES, work=1):
    times = {policy: list(times_us) for policy in POLICIES}
    return Observation(cell, "ok", "", "", times, list(checked), work)


def after(*observations, field=None, threshold=0.02):
    race = Race(field or entrants(len(observations)), threshold, 0)
    for seen in observations:
        race.add(seen)
    return race


def test_a_cell_that_was_not_checked_is_no_reference_and_puts_no_other_out():
    race = after(timed(0, 1, 1, checked=()), timed(1, 50, 50))
    assert race.references == {0: 1} and 1 in race.finalists()


def test_a_cell_that_fails_later_is_no_finalist():
    race = after(timed(0, 1, 1), timed(1, 50, 50))
    race.add(Observation(0, "failed", "wrong_result"))
    assert race.finalists() == [1]


def test_the_race_goes_by_the_unit_of_work():
    assert after(timed(0, 10, 10), timed(1, 20, 20, work=4)).finalists() == [1]


@pytest.mark.parametrize(("rounds", "threshold"), [(2, 0), (400, 0.1)], ids=["few", "near"])
def test_a_cell_stays_in_until_it_is_surely_over_the_threshold(rounds, threshold):
    race = after(timed(0, *[100] * rounds), timed(1, *[105] * rounds), threshold=threshold)
    assert race.finalists() == [0, 1]


def test_a_stall_neither_ranks_a_cell_last_nor_counts_in_its_time():
    assert 0 in after(timed(0, 90, 3000), *(timed(n, 100, 100) for n in range(1, 9))).finalists()
    assert estimate([10] * 9 + [3000])[0] == 10


def test_every_finalist_has_been_checked():
    race = Race(entrants(6), 0.9, 0)
    pools = steady(np.linspace(100, 150, 6))
    run(race, replaying(pools, np.random.default_rng(0), wrong=[4, 5]))
    assert race.finalists() == [0, 1, 2, 3]


def test_the_present_launch_is_checked_in_full_and_confirmed_however_slow_or_late():
    field = [*entrants(1), replace(entrants(2)[1], is_present=True)]
    race = after(timed(0, 1, 1), field=field)
    (probe,) = race.next_probes(explores=False, refines=False)
    assert (probe.cell, probe.checked) == (1, POLICIES)
    race.add(timed(1, 50, 50))
    assert race.finalists() == [0, 1]


def test_a_cell_that_was_not_built_is_not_launched():
    field = [*entrants(1), replace(entrants(2)[1], is_available=False)]
    assert [probe.cell for probe in after(field=field).next_probes()] == [0]


@pytest.mark.parametrize("has_run", [False, True])
def test_crashes_rule_out_no_choice_that_has_run_or_that_has_no_alternative(has_run):
    field = [Entrant(POLICIES, 0, 0, (("block", 256), ("grid", grid))) for grid in range(6)]
    crashes = (Observation(cell, "failed", "crash") for cell in range(4))
    race = after(*crashes, *[timed(4, 9, 9)] * has_run, field=field)
    assert 5 in [probe.cell for probe in race.next_probes()]


def in_this_process(_, passes):
    """In place of the engine's workers. Each pass still opens the GPU anew."""
    for work in passes:
        make_pass(work, request.BACKEND, (sent := []).append)
        yield sent[0]
        messages = (each for together in sent[1:] for each in together)
        yield from (each for each in messages if each is not None and not isinstance(each, Busy))


@pytest.fixture
def tune(script, monkeypatch):
    monkeypatch.setattr("policybench.measuring.runs.messages_from", in_this_process)
    monkeypatch.setattr("policybench.tuning.api.on_standby", lambda *_: nullcontext())
    script(shapes=True)

    def tune(**given):
        usual = {} if "target" in given else {"kernel": KERNEL, "policy": "DEFAULT", **SHAPES}
        return policybench.tune(**{"replicates": 2, "seed": 1, **usual, **given}, progress=False)

    return tune


@pytest.fixture
def before_checks(monkeypatch):
    """Has a function called with the trial and its policy, before each check."""

    def install(act):
        check = ScriptedTrial.check_one
        monkeypatch.setattr(ScriptedTrial, "check_one", lambda *given: (act(*given), check(*given)))

    return install


def is_searching(trial):
    return trial.device.replicate == 2


def test_each_problem_is_held_to_a_result_of_its_own(tune):
    found = tune(kernel={**KERNEL, "params": {"share": [0.5, 1]}})
    assert sorted(found.tuned["params"]) == ["share=0.5", "share=1"]
    assert set(found.cells["status"]) == {"ok"}


def test_a_finalist_that_disagrees_only_in_a_later_process_cannot_win(tune, monkeypatch):
    def answer(trial):
        return trial.cell.cluster_size == 4 and trial.device.replicate == 1

    monkeypatch.setattr(ScriptedTrial, "answer", answer)
    found = tune(present=NOW)
    assert list(found.tuned["cluster_size"]) == [2]
    assert set(found.cells.query("cluster_size == 4")["cause"]) == {DISAGREES}


@pytest.mark.parametrize("cause", ["fault", "wrong_result"])
def test_a_launch_that_damages_its_process_takes_no_other_with_it(tune, before_checks, cause):
    def damage(trial, policy):
        if trial.cell.cluster_size == 4:
            trial.device.poisoned = True
            raise CellFailure(cause, "it wrote out of bounds")

    before_checks(damage)
    search = tune(present=NOW, cluster_size=[1, 2, 4, 8]).search
    assert set(search.query("outcome == 'failed'")["cluster_size"]) == {4}


@pytest.mark.parametrize("given", [{}, {"kernel": "gemv", "present": NOW}], ids=["any", "present"])
def test_the_launch_that_others_are_set_against_must_keep_working(tune, monkeypatch, given):
    time, first = ScriptedTrial.time, []

    def until_its_second_turn(trial, rounds):
        if first and trial.cell == first[0] and is_searching(trial):
            raise CellFailure("fault", "it worked only once")
        first.append(trial.cell)
        return time(trial, rounds)

    monkeypatch.setattr(ScriptedTrial, "time", until_its_second_turn)
    with pytest.raises(policybench.PolicybenchError, match="it worked only once") as raised:
        tune(**given, cluster_size=2, threshold=0.9)
    assert not isinstance(raised.value, policybench.UsageError)


def test_a_function_whose_input_changes_every_time_is_refused(tune, monkeypatch, tmp_path):
    (tmp_path / "f.py").write_text(FACTORY)
    monkeypatch.setattr("policybench.workloads.function.seeded", lambda make, seed: make())
    monkeypatch.setattr(ScriptedTrial, "answer", lambda trial: len(staged))
    staged, stage = [], ScriptedDevice.stage

    def with_new_input_after_the_first_cell(device, cell, policies):
        if staged or dict(cell.params)["tile"] == 64:
            staged.append(cell)
        return stage(device, cell, policies)

    monkeypatch.setattr(ScriptedDevice, "stage", with_new_input_after_the_first_cell)
    with pytest.raises(policybench.UsageError, match="same input"):
        tune(target="f.py:make", params={"tile": [32, 64]}, tunable="tile")


@pytest.mark.parametrize(("grids", "most_tried"), [(2, 2), (60, 30)])
def test_a_search_in_which_nothing_runs_is_soon_refused(tune, before_checks, grids, most_tried):
    tried = set()

    def fault(trial, policy):
        tried.add(trial.cell["grid"])
        raise CellFailure("fault", "no launch works")

    before_checks(fault)
    with pytest.raises(policybench.UsageError, match="no launch works"):
        tune(cluster_size=4, waves=None, grid=list(range(1, grids + 1)))
    assert len(tried) <= most_tried


def test_a_present_launch_without_clusters_is_compared_whatever_policy_it_names(tune):
    present = {**NOW, "cluster_size": "none", "policy": "SPREAD"}
    found = tune(present=present, policy="DEFAULT,SPREAD")
    assert found.tuned["verdict"].item() == "faster"
    assert set(found.search.query("cluster_shape == 'none'")["policy"]) == {"DEFAULT"}


def test_a_present_policy_that_is_not_searched_is_measured_all_the_same(tune):
    found = tune(present={**NOW, "policy": "LOAD_BALANCING"}, policy="DEFAULT")
    (row,) = found.search.query("present").itertuples()
    assert row.policy == "LOAD_BALANCING" and found.tuned["present_us"].notna().all()


def test_a_factory_that_lacks_a_default_has_no_present_launch(tune, tmp_path):
    (tmp_path / "f.py").write_text(FACTORY.replace("tile=32", "tile"))
    given = {"target": "f.py:make", "params": {"tile": [32, 64]}, "tunable": "tile"}
    assert tuning_request(None, given).tuning.present is None


def test_the_first_reference_is_checked_under_every_policy(tune, before_checks):
    checks = []
    before_checks(lambda trial, policy: checks.append((trial.device.launched, policy)))
    tune(kernel="gemv", cluster_size=4, replicates=1, policy=POLICIES)
    assert checks[:3] == [(0, policy) for policy in POLICIES]  # before anything is timed


def test_the_present_launch_is_not_padded_to_the_searchs_occupancy(tune):
    search = tune(present={"cluster_size": 2, "block_size": 256, "waves": 1}).search
    assert search.query("present")["blocks_per_sm"].isna().item()


def test_a_gpu_that_slows_down_as_the_finalists_take_turns_gives_no_verdict(tune, monkeypatch):
    def conditions(device):
        is_hot = device.launched > 150
        return Conditions(sm_clock_mhz=500 if is_hot else 2000, throttle_reasons="hot" * is_hot)

    monkeypatch.setattr(ScriptedDevice, "conditions", conditions)
    assert tune(present=NOW, rounds=64).tuned["verdict"].item() == "unclear"


def test_the_finalists_take_their_turns_in_changing_order(tune, monkeypatch):
    time, turns = ScriptedTrial.time, []

    def noted(trial, rounds):
        if trial.device.replicate == 0:
            turns.append(trial.cell.index)
        return time(trial, rounds)

    monkeypatch.setattr(ScriptedTrial, "time", noted)
    count = len(tune(present=NOW, threshold=0.9).cells)
    assert len({tuple(order) for order in np.reshape(turns, (-1, count))}) > 1


def test_noisy_finalists_get_more_rounds(tune, script):
    quiet = tune(present=NOW, rounds=8, max_rounds=32, replicates=3)
    script(shapes=True, noise_us=1)
    noisy = tune(present=NOW, rounds=8, max_rounds=32, replicates=3)
    assert (quiet.samples["round"].max(), noisy.samples["round"].max()) == (7, 31)


def test_declared_work_puts_no_launch_of_a_users_kernel_out(tune, monkeypatch):
    time = ScriptedTrial.time

    def with_work(trial, rounds):
        trial.facts = replace(trial.facts, work=100 / trial.cell.cluster_size**4)
        return time(trial, rounds)

    monkeypatch.setattr(ScriptedTrial, "time", with_work)
    assert list(tune().tuned["cluster_size"]) == [4]


def test_for_a_worst_case_a_full_grid_is_tried_under_all_conditions(tune, monkeypatch):
    monkeypatch.setattr(ScriptedDevice, "full_waves", lambda device, cell, *_: {cell["sms"]})
    search = tune(cluster_size=4, sms=[32, 64], worst_case=True).search.dropna(subset="grid")
    assert search.groupby("sms")["grid"].nunique().tolist() == [2, 2]
