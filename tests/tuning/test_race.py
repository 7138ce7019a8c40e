"""The search alone, fed with the samples of recorded sweeps."""

import numpy as np
import pytest

from policybench.model.policies import POLICIES
from policybench.tuning.messages import Entrant, Observation
from policybench.tuning.race import Race


def run(race, observe, **pace):
    """Returns every observation."""
    seen = []
    while visits := race.next_probes(**pace):
        for visit in visits:
            seen.append(observe(visit))
            race.add(seen[-1])
            if seen[-1].cause == "crash":  # a new worker asks again
                break
    return seen


def replaying(pools, rng, work=None, wrong=()):
    """`pools` has, for each cell, each policy's recorded times."""

    def observe(visit):
        if visit.checked and visit.cell in wrong:
            return Observation(visit.cell, "failed", "wrong_result", "wrong")
        times = {p: rng.choice(pools[visit.cell][p], visit.rounds).tolist() for p in visit.policies}
        own = work[visit.cell] if work else 1
        return Observation(visit.cell, "ok", "", "", times, list(visit.checked), own)

    return observe


def entrants(count):
    return [Entrant(POLICIES, 0, 0, (("shape", cell),)) for cell in range(count)]


def steady(times_us):
    return [dict.fromkeys(POLICIES, (time_us,)) for time_us in times_us]


@pytest.fixture(scope="module")
def recorded(reference):
    """For each kernel that declares its work, on each GPU: its cells' samples, and their work."""
    sweeps = []
    for part in reference.runs:
        work = part.cells.set_index("cell")["work"].dropna()
        samples = part.samples[part.samples["cell"].isin(work.index)]
        for _, own in samples.groupby("kernel"):
            pools = {
                cell: {policy: t.to_numpy() for policy, t in rows.groupby("policy")["time_us"]}
                for cell, rows in own.groupby("cell")
            }
            sweeps.append(([*pools.values()], work[list(pools)].tolist(), len(own)))
    return sweeps


def test_a_finalist_is_within_2_percent_of_a_recorded_sweeps_best(recorded):
    behind, shares = [], []
    for pools, work, sample_count in recorded:
        costs = np.array([min(own[p].mean() for p in POLICIES) for own in pools]) / work
        for seed in range(10):
            race = Race(entrants(len(pools)), 0.02, seed)
            run(race, replaying(pools, np.random.default_rng(seed), work))
            behind.append(costs[race.finalists()].min() / costs.min())
            shares.append(sum(map(len, race.times_us.values())) / sample_count)
    assert len(behind) >= 160 and np.mean(np.array(behind) <= 1.02) >= 0.99
    assert np.mean(shares) < 0.1


def test_a_search_that_is_rebuilt_from_its_observations_ends_the_same(recorded):
    pools, work, _ = recorded[0]
    race, again = (Race(entrants(len(pools)), 0.02, 1) for _ in range(2))
    for seen in run(race, replaying(pools, np.random.default_rng(1), work)):
        again.add(seen)
    assert not again.next_probes() and [*again.outcomes()] == [*race.outcomes()]


@pytest.mark.parametrize("pace", [{}, {"refines": False}])
def test_quick_launches_that_are_wrong_put_no_right_one_out(pace):
    race = Race(entrants(100), 0.02, 0)
    pools = steady([1] * 40 + list(range(50, 110)))
    run(race, replaying(pools, np.random.default_rng(0), wrong=range(40)), **pace)
    assert 40 in race.finalists() and min(race.finalists()) == 40


def test_a_stall_at_its_first_visit_does_not_cost_the_best_its_place():
    race, observe = (
        Race(entrants(300), 0.02, 0),
        replaying(steady(range(100, 400)), np.random.default_rng(0)),
    )

    def stalling(visit):
        seen = observe(visit)
        if visit.cell == 0 and not race.times_us:
            for times in seen.times_us.values():
                times[0] = 3000
        return seen

    race.add(stalling(next(visit for visit in race.next_probes() if visit.cell == 0)))
    run(race, stalling)
    assert race.finalists()[0] == 0


def test_a_rare_quick_mode_does_not_win():
    pools = steady([30] * 5) + [dict.fromkeys(POLICIES, (20, 45, 45, 45))] * 95
    for seed in range(5):
        race = Race(entrants(100), 0.02, seed)
        run(race, replaying(pools, np.random.default_rng(seed)))
        assert min(race.finalists()) < 5


def test_a_choice_that_only_crashes_is_soon_left_alone():
    shapes = [(("block", b), ("grid", g)) for b in (128, 256, 1024) for g in range(30)]
    race = Race([Entrant(POLICIES, 0, 0, shape) for shape in shapes], 0.02, 0)
    sound = replaying(steady(range(10, 100)), np.random.default_rng(0))
    seen = run(race, lambda v: Observation(v.cell, "failed", "crash") if v.cell >= 60 else sound(v))
    assert sum(each.status == "failed" for each in seen) == 4
    left = {cell: reason for cell, _, outcome, reason in race.outcomes() if outcome == "untried"}
    assert min(left) >= 60 and set(left.values()) == {
        "4 launches with block=1024 crashed, and none ran"
    }


def test_with_no_time_left_each_set_of_conditions_still_gets_a_checked_answer():
    race = Race([Entrant(POLICIES, n % 3, n % 3, (("shape", n),)) for n in range(90)], 0.02, 0)
    seen = run(
        race, replaying(steady([5] * 90), np.random.default_rng(0)), explores=False, refines=False
    )
    assert sorted(cell % 3 for cell in race.finalists()) == [0, 1, 2]
    assert {each.cell for each in seen if each.checked} == set(race.finalists())
