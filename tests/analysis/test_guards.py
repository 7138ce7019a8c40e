"""Each of these fails without one of the conditions that keep a wrong verdict from the user."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import policybench
from policybench.analysis.statistics.ratios import ratio_to_leader
from policybench.api.run import Run, parts_of
from policybench.measuring.job import make_job
from policybench.measuring.provenance import describe
from policybench.measuring.request import make_request, request_for_function
from policybench.measuring.storing import finished_run
from policybench.model.kinds import SweptRun
from policybench.model.launches import Launch
from policybench.model.measurement import Measurement
from policybench.model.policies import POLICIES
from policybench.tuning.kind import TunedRun, Tuning
from tests.scripted import CARDS, Scripted

GEMM = Launch("gemm", "gemm", 1, (4, 1, 1), 264, 256, 0, 32, 2, "SPREAD")
ROUNDS = 8
SWING = np.resize([1, -1], ROUNDS)
"""For each round. Noise of this form leaves the means exact."""

pytestmark = pytest.mark.filterwarnings("ignore:One replicate only")


@pytest.fixture(autouse=True)
def scripted(script):
    script()


def samples(kernel="k", grid=1, **times_us):
    """One cell. Each policy's times broadcast to a row for each process, of all its rounds."""
    shape = np.broadcast_shapes((1, 1), *map(np.shape, times_us.values()))
    replicate, number = np.indices(shape).reshape(2, -1)
    times = [np.broadcast_to(each, shape).ravel() for each in times_us.values()]
    columns = {"replicate": replicate, "round": number}
    return pd.DataFrame(
        {"kernel": kernel, "grid": grid, "policy": np.repeat([*times_us], len(number))}
        | {name: np.tile(column, len(times)) for name, column in columns.items()}
        | {"time_us": np.concatenate(times).astype(float)}
    )


def processes(*means_us, scatter_us=0.001):
    return np.array(means_us)[:, None] + scatter_us * SWING


def cells(count, *means_us, kernel="k"):
    return [samples(kernel, n, DEFAULT=10, NEW=processes(*means_us)) for n in range(1, count + 1)]


def first(*frames):
    return policybench.verdicts(pd.concat(frames)).iloc[0]


def run_of(job, time_us, kind=SweptRun, edit=lambda cell, seen: seen, folder=None):
    """`time_us(cell, policy)` broadcasts as in `samples`. A pair of them ends with the kernel's."""
    arms, shape, measurements = job.spec.arms.values(), (job.spec.replicates, ROUNDS), []
    for cell in job.cells:
        given = [time_us(cell, policy) for policy in arms]
        parts = zip(*given, strict=True) if isinstance(given[0], tuple) else [given]
        whole, *own = (np.stack([t + np.zeros(shape) for t in part], -1) for part in parts)
        facts = {"blocks": 264, "work": 1.0, "block_shape": "256", "grid_shape": "264"}
        facts |= {"shared_bytes": 0, "dynamic_shared_bytes": 0, "symbol": "gemm"}
        for replicate, times in enumerate(whole.tolist()):
            seen = Measurement(
                cell.index,
                replicate,
                "ok",
                facts=facts,
                orders=[list(range(len(arms)))] * ROUNDS,
                times_us=times,
                kernel_us=own[0][replicate].tolist() if own else [],
            )
            measurements.append(edit(cell, seen))
    fields, search = {}, []
    if kind is TunedRun:  # the first cell is the present launch
        fields, present = {"tuning": Tuning()}, {"policy": job.spec.baseline, "present": True}
        outcome = {"outcome": "finalist", "reason": "", "samples": 1, "time_us": 1.0}
        search = [job.cells[0].row() | present | outcome]
    meta = describe(kind, Scripted(), job, **fields)
    own_tables = {"search": search} if search else {}
    results = finished_run(folder, meta, job.cells, [*filter(None, measurements)], **own_tables)
    return Run((results,))


def kernel_job(**settings):
    spec = {"kernel": {"code": "", "entry": "k", "grid": 64}, "cluster_size": 4, "blocks_per_sm": 2}
    return make_job(make_request(spec | settings, {}), CARDS[0])


def function_job(*launches, **settings):
    request = request_for_function(print, settings)
    return make_job(request, CARDS[0], lambda target, variants: {(): list(launches or [GEMM])})


def under(usual, **others):
    return lambda cell, policy: others.get(policy, usual)


def advised(run):
    return list(parts_of(run)[0].changes["policy"])


def test_a_ratio_that_may_be_over_the_threshold_is_not_the_same():
    assert first(*cells(1, 10.19, 10.2, 10.21))["verdict"] == "unclear"


def test_processes_that_agree_by_luck_are_no_surer_than_their_rounds():
    lucky = samples(DEFAULT=10, NEW=processes(*[9.5] * 5, scatter_us=2))
    assert first(lucky)["verdict"] == "unclear"


def test_a_policy_that_leads_by_chance_is_not_the_best_launch():
    run = run_of(kernel_job(), under(10, LOAD_BALANCING=processes(9.5, 10.3, 9.6, 10.2, 9.9)))
    (best,) = (line for line in str(run).splitlines() if line.startswith("Best"))
    assert "DEFAULT: 10.0 us" in best and "LoadBalancing" not in str(run)


def test_a_lone_cell_has_nothing_to_borrow():
    row = first(*cells(1, 8.9, 9.1))
    margin = stats.t.ppf(0.975, 1) * 0.1 / 9
    assert row["ratio_high"] == pytest.approx(0.9 * np.exp(margin))


def test_one_process_is_no_surer_for_being_among_other_cells():
    alike = [samples(grid=n, DEFAULT=10, NEW=processes(9, scatter_us=1)) for n in range(1, 6)]
    assert first(*alike)["ratio_high"] == pytest.approx(first(alike[0])["ratio_high"])


def test_a_kernel_borrows_from_other_kernels_only_if_it_has_too_few_cells():
    noisy = cells(8, 8, 12, kernel="noisy")
    assert first(*cells(3, 9, 9), *noisy)["verdict"] == "unclear"
    assert first(*cells(4, 9, 9), *noisy)["verdict"] == "faster"


@pytest.mark.parametrize("kernel_of", [lambda n: "k", str], ids=["one kernel", "many"])
def test_one_wild_cell_does_not_blur_the_others(kernel_of):
    quiet = [samples(kernel_of(n), n, DEFAULT=10, NEW=processes(9.5, 9.5)) for n in range(2, 32)]
    assert first(*quiet, *cells(1, 2, 18))["verdict"] == "faster"


@pytest.mark.parametrize(
    ("rounds", "long", "ratio"), [(32, 1, 1), (32, 4, 2), (4, 1, 3)], ids=["lone", "mode", "few"]
)
def test_a_long_sample_is_a_stall_only_if_it_is_alone_among_many(rounds, long, ratio):
    times_us = np.where(np.arange(rounds) < long, 90, 10)
    assert first(samples(DEFAULT=10, NEW=times_us))["ratio"] == pytest.approx(ratio)


def test_the_quickest_of_equal_cells_rarely_seems_ahead_of_another():
    """The policies of a cell share the luck of its two processes."""
    groups, shape = 2000, (2000, 4, len(POLICIES), 2)
    luck = np.random.default_rng(0).normal(1, 0.01, (groups, 4, 1, 2))
    times_us = np.broadcast_to(luck, shape).reshape(groups, -1, 2)
    size = times_us.shape[1]
    series, replicate = np.indices((groups * size, 2)).reshape(2, -1)
    frame = pd.DataFrame({"series": series, "replicate": replicate, "time_us": times_us.ravel()})
    leaders = np.repeat(times_us.mean(axis=2).argmin(axis=1) + size * np.arange(groups), size)
    ratios = ratio_to_leader(frame, pd.Series(leaders))
    assert (ratios["ratio_low"] > 1).groupby(leaders).any().mean() <= 0.01


@pytest.mark.parametrize(
    ("whole_us", "own_us", "verdict"),
    [(94, 14, "faster"), (101, 14, "unclear"), (99, 26, "unclear")],
)
def test_a_kernels_verdict_falls_if_its_whole_graph_goes_the_other_way(whole_us, own_us, verdict):
    job = function_job(policy="SPREAD,LOAD_BALANCING", baseline="SPREAD")
    run = run_of(job, under((100, 20), LOAD_BALANCING=(whole_us, own_us)))
    assert run.verdicts.query("policy == 'LOAD_BALANCING'")["verdict"].item() == verdict
    assert advised(run) == ["LOAD_BALANCING"] * (verdict == "faster")


def test_policies_are_ranked_by_the_kernels_own_time():
    run = run_of(function_job(), under((1000, 20), DEFAULT=(991, 15), LOAD_BALANCING=(992, 12)))
    assert advised(run) == list(run.best["policy"]) == ["LOAD_BALANCING"]
    assert list(run.worst_cases.query("safe")["policy"]) == ["LOAD_BALANCING"]


def test_a_cell_with_no_time_in_place_is_judged_whole_beside_those_with_one():
    def time_us(cell, policy):
        whole_us = 70 if policy == "LOAD_BALANCING" else 100
        return whole_us if cell.node == "all" else (whole_us, whole_us / 2)

    run = run_of(function_job(GEMM, replace(GEMM, node="norm", symbol="norm")), time_us)
    assert list(run.verdicts.query("policy == 'LOAD_BALANCING'")["verdict"]) == ["faster"] * 3
    assert advised(run) == ["LOAD_BALANCING"] * 2


def test_a_stall_in_a_kernels_own_time_is_left_out_too():
    stalled = np.where(np.arange(ROUNDS) == 0, 500, 14)
    job = function_job(policy="SPREAD,LOAD_BALANCING", baseline="SPREAD")
    run = run_of(job, under((1000, 20), LOAD_BALANCING=(994, stalled)))
    assert advised(run) == ["LOAD_BALANCING"]


def test_the_launch_as_it_is_stands_for_a_policy_that_was_not_measured():
    job = function_job(policy="UNSET,DEFAULT,LOAD_BALANCING", baseline="DEFAULT")
    assert advised(run_of(job, under(12, DEFAULT=20))) == []


def test_the_policy_in_force_is_never_advised():
    assert advised(run_of(function_job(baseline="UNSET"), under(20, SPREAD=15))) == []


def test_declared_work_ranks_a_sweep_but_not_launches_that_tune_held_to_one_result():
    def with_work(cell, seen):
        return replace(seen, facts=seen.facts | {"work": cell.cluster_size})

    job = kernel_job(cluster_size=[2, 4], policy="DEFAULT")
    for kind, size in ((SweptRun, 4), (TunedRun, 2)):
        run = run_of(job, lambda cell, policy: 10 + cell.cluster_size, kind, with_work)
        assert set(run.best["cluster_size"]) == {size}


@pytest.mark.parametrize(
    ("ratio", "best"), [(0.95, ["LOAD_BALANCING"]), (1.05, ["DEFAULT", "SPREAD"])]
)
def test_what_lost_inside_its_cell_ties_with_nothing_however_processes_vary(ratio, best):
    usual = processes(16, 18, 20, 22, 24)
    run = run_of(kernel_job(), under(usual, LOAD_BALANCING=ratio * usual))
    assert list(run.best["policy"]) == best


def test_a_launch_without_clusters_or_a_symbol_gets_no_rule():
    def unnamed(cell, seen):
        return replace(seen, facts=seen.facts | {"symbol": ""}) if cell.cluster_size == 2 else seen

    job = kernel_job(cluster_size=["none", 2, 4])
    run = run_of(job, under(20, LOAD_BALANCING=14), edit=unnamed)
    assert [rule.launch.cluster for rule in parts_of(run)[0].policy_table] == [(4, 1, 1)]


@pytest.mark.parametrize(
    ("mean_us", "spread_us", "winner"),
    [(19.98, 0.2, "DEFAULT"), (19.98, 0, "SPREAD"), (19.7, 1, "SPREAD")],
    ids=["barely", "surely", "well"],
)
def test_a_policy_that_is_neither_surely_nor_well_ahead_is_not_tuned_in(mean_us, spread_us, winner):
    times_us = processes(*mean_us + spread_us * np.linspace(-1, 1, 5))
    run = run_of(kernel_job(policy="DEFAULT,SPREAD"), under(20, SPREAD=times_us), TunedRun)
    assert run.tuned["policy"].item() == winner


@pytest.mark.parametrize(
    "job",
    [
        lambda: kernel_job(cluster_size="none"),
        lambda: function_job(replace(GEMM, left_alone="it is a collective"), baseline="DEFAULT"),
    ],
    ids=["no cluster", "left alone"],
)
def test_no_policy_is_tuned_in_for_a_launch_that_takes_none(job):
    run = run_of(job(), under(20, LOAD_BALANCING=18), TunedRun)
    assert list(run.tuned["policy"]) == list(run.best["policy"]) == ["DEFAULT"]


@pytest.mark.parametrize(("size", "verdict"), [(None, "faster"), (2, "unclear"), (4, "unclear")])
def test_a_tuned_gain_is_unclear_if_either_side_was_throttled(size, verdict):
    def throttled(cell, seen):
        return replace(seen, status="throttled") if cell.cluster_size == size else seen

    job = kernel_job(cluster_size=[2, 4], policy="DEFAULT")
    run = run_of(job, lambda cell, policy: 40 / cell.cluster_size, TunedRun, throttled)
    assert run.tuned[["cluster_size", "verdict"]].values.tolist() == [[4, verdict]]
