"""Which policy and which launch: judged fairly, and only against their like."""

import numpy as np
import pytest

import policybench
from policybench.analysis.results import Results
from policybench.api.run import Run, parts_of
from policybench.measuring.job import make_job
from policybench.measuring.provenance import describe
from policybench.measuring.request import make_request, request_for_function
from policybench.model.kinds import SweptRun
from policybench.model.launches import Launch
from policybench.model.measurement import Measurement
from policybench.store.tables import build_tables
from tests.scripted import CARDS

KERNEL = {"code": "", "entry": "k", "grid": 64}
SHAPES = {"cluster_size": [1, 2, 4, 8], "blocks_per_sm": [1, 2, 4, 8]}


@pytest.fixture(autouse=True)
def scripted(script):
    script()


def run_of(request, time_us, seed=0, noise=0.002, work=1.0, status="ok", find=None):
    """`time_us(cell, policy)` is the true time. Processes and rounds both add noise."""
    job, rng, measurements = make_job(request, CARDS[0], find), np.random.default_rng(seed), []
    meta, policies = describe(SweptRun, request.backend, job), list(job.spec.arms.values())
    for cell, replicate in np.ndindex(len(job.cells), job.spec.replicates):
        true = np.array([time_us(job.cells[cell], policy) for policy in policies])
        times = true * rng.normal(1, noise) * rng.normal(1, noise, (32, len(policies)))
        facts = {"blocks": 64 * job.cells[cell].cluster_size, "work": work, "block_shape": "256"}
        facts |= {"grid_shape": str(facts["blocks"]), "shared_bytes": 0, "dynamic_shared_bytes": 0}
        orders = [list(range(len(policies)))] * 32
        measurements.append(
            Measurement(
                cell, replicate, status, facts=facts, orders=orders, times_us=times.tolist()
            )
        )
    tables = build_tables(meta, [cell.row() for cell in job.cells], measurements, {})
    return Run((Results(None, meta.updated(complete=True), tables),))


def function_run(times, present="SPREAD", **settings):
    def find(target, variants):
        return {(): [Launch("gemm", "gemm", 1, (4, 1, 1), 264, 256, 0, 32, 2, present)]}

    request = request_for_function(print, settings)
    return run_of(request, lambda cell, policy: times[cell["l2"]][policy], find=find)


@pytest.mark.parametrize(
    ("default", "spread", "balancing", "present", "expected"),
    [
        (20, 19, 12, "SPREAD", ["LOAD_BALANCING"]),
        (20, 12, 12, "SPREAD", []),
        (20, 20, 30, "LOAD_BALANCING", ["DEFAULT", "SPREAD"]),
        (20, 20.35, 19.7, "SPREAD", ["LOAD_BALANCING"]),
    ],
)
def test_a_policy_is_judged_against_the_one_in_force(default, spread, balancing, present, expected):
    times = {"DEFAULT": default, "SPREAD": spread, "LOAD_BALANCING": balancing}
    run = function_run({"warm": times}, present)
    changes = parts_of(run)[0].changes["policy"].tolist()
    assert len(changes) == bool(expected) and set(changes) <= set(expected)
    assert ("No other is clearly faster" in str(run)) == (not expected)


def test_a_policy_that_loses_under_another_condition_is_not_advised():
    warm = {"DEFAULT": 20, "SPREAD": 20, "LOAD_BALANCING": 15}
    for cold, count in ((20, 1), (25, 0)):
        run = function_run(
            {"warm": warm, "flushed": warm | {"LOAD_BALANCING": cold}}, l2="warm,flushed"
        )
        assert len(parts_of(run)[0].changes) == count


@pytest.mark.parametrize(("noise", "replicates"), [(0.002, 5), (0.03, 5), (0.03, 2)])
def test_sixteen_identical_launches_tie_for_every_seed(noise, replicates):
    request = make_request({"kernel": KERNEL, "replicates": replicates, **SHAPES}, {})
    for seed in range(4):
        run = run_of(request, lambda cell, policy: 20, seed, noise)
        assert run.best["cell"].nunique() == 16 and "a tie" in str(run)


def test_each_set_of_conditions_has_its_own_best():
    kernel = KERNEL | {"params": {"n": [1, 9], "tile": [8, 16]}, "tunable": "tile"}
    request = make_request({"kernel": kernel, "l2": "warm,flushed", "blocks_per_sm": 2}, {})

    def time_us(cell, policy):
        n, tile = dict(cell.params).values()
        wins = cell.cluster_size == (2 if cell["l2"] == "warm" else 8) and policy == "SPREAD"
        return (
            n * (30 if cell["l2"] == "flushed" else 20) * (0.8 if wins and tile > n else 1)
            + tile / 8
        )

    best = run_of(request, time_us).best
    assert best[["params", "l2", "cluster_size"]].values.tolist() == [
        ["n=1 tile=8", "warm", 2],
        ["n=1 tile=8", "flushed", 8],
        ["n=9 tile=16", "warm", 2],
        ["n=9 tile=16", "flushed", 8],
    ]
    assert set(best["policy"]) == {"SPREAD"} and list(best["n"]) == [1, 1, 9, 9]


def test_without_declared_work_grids_are_not_ranked():
    request = make_request({"kernel": KERNEL, "blocks_per_sm": 2}, {})
    run = run_of(request, lambda cell, policy: 10 * cell.cluster_size, work=None)
    assert set(run.best["cluster_size"]) == {1, 2, 4, 8} and "bytes or flops" in str(run)


def test_a_stall_in_the_baseline_does_not_unseat_the_winner():
    request = make_request({"kernel": KERNEL, "cluster_size": 4, "blocks_per_sm": 2}, {})
    run = run_of(request, lambda cell, policy: 14 if policy == "LOAD_BALANCING" else 20)
    run.samples.loc[0, "time_us"] = 3000
    assert run.best["policy"].tolist() == ["LOAD_BALANCING"] and "1 lone sample" in str(run)
    assert run.summary["time_low_us"].min() > 13
    assert list(policybench.verdicts(run)["verdict"]).count("faster") == 1


def test_a_throttled_cell_wins_nothing():
    request = make_request({"kernel": KERNEL, "cluster_size": 4, "blocks_per_sm": 2}, {})
    run = run_of(request, lambda cell, policy: len(policy), status="throttled")
    assert set(policybench.verdicts(run)["verdict"]) == set(run.verdicts["verdict"]) == {"unclear"}
    assert run.best.empty and parts_of(run)[0].changes.empty
