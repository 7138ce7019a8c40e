"""Rounds go to the cells that need them, and stopping early makes no false verdicts."""

import itertools
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import policybench
from policybench.api.run import parts_of
from policybench.measuring.ledger import unsettled_cells
from policybench.measuring.request import make_request, stored_request
from policybench.measuring.rounds import endless_orders, time_rounds
from policybench.measuring.stopping import half_width_in_errors, moments, stopping_rule
from policybench.report.screen import run_screen
from policybench.report.text.blocks import as_text
from policybench.store.files import read_meta
from tests.drive import ROOT

EXAMPLE = ROOT / "examples/01_row_sum.toml"
DIFFERENT = ["faster", "slower"]


class Replayed:
    """A trial whose launches take their times from `draw(policy)`."""

    expects_a_tie = False

    def __init__(self, draw):
        self.draw = draw

    def time_in_place(self, rounds):
        return None

    def time(self, rounds):
        return [[self.draw(policy) for policy in order] for order in rounds]


def measured(draws, source=None, **settings):
    """The samples of one cell for each of `draws`, which take a replicate and a policy."""
    spec = make_request(source or {"kernel": "fma"}, settings).spec
    parts, seen = [], {cell: [] for cell in range(len(draws))}

    t = half_width_in_errors(spec.replicates)

    def measure(cell, replicate):
        trial = Replayed(lambda policy: draws[cell](replicate, policy))
        rule = stopping_rule(
            spec, t, replicate, sum(seen[cell]) if seen[cell] else None, len(spec.arms)
        )
        orders = endless_orders(len(spec.arms), (cell, replicate))
        rounds = time_rounds(trial, [*spec.arms.values()], orders, rule)
        seen[cell].append(moments(spec, rounds.orders, rounds.times_us))
        arms = np.concatenate(rounds.orders)
        columns = {
            "kernel": np.full(len(arms), cell),
            "policy": np.array(list(spec.arms))[arms],
            "replicate": np.full(len(arms), replicate),
            "round": [number for number, order in enumerate(rounds.orders) for _ in order],
            "time_us": np.concatenate(rounds.times_us),
        }
        parts.append(columns)

    for cell, replicate in itertools.product(seen, range(spec.replicates)):
        measure(cell, replicate)
    unsettled = sorted(unsettled_cells(spec, seen))
    for cell, extra in itertools.product(unsettled, range(spec.extra_replicates)):
        measure(cell, spec.replicates + extra)
    return pd.DataFrame({name: np.concatenate([each[name] for each in parts]) for name in parts[0]})


def two_modes(rng, share, slow=1.5, ratio=1.0):
    def draw(replicate, policy):
        scale = ratio if policy == "LOAD_BALANCING" else 1
        return 20 * scale * (slow if rng.random() < share else 1) + rng.normal(0, 0.05)

    return draw


def rounds_of(samples):
    return samples.groupby(["kernel", "replicate"])["round"].max().add(1).groupby("kernel").mean()


def test_only_a_noisy_cell_gets_more_rounds():
    rng = np.random.default_rng(0)
    draws = [two_modes(rng, 0), two_modes(rng, 0.5, 1.1), two_modes(rng, 0.5, 9)]
    quiet, noisy, hopeless = rounds_of(measured(draws))
    assert quiet == 4 and hopeless < 32 < noisy <= 96


def test_only_a_noisy_arm_goes_on_and_each_ratio_is_from_the_rounds_that_it_was_in():
    rng, launches = np.random.default_rng(0), itertools.count()
    noisy, quiet = two_modes(rng, 0.5, 1.1), two_modes(rng, 0)

    def draw(replicate, policy):
        is_cold = replicate == 0 and next(launches) < 16
        return (noisy if policy == "LOAD_BALANCING" else quiet)(replicate, policy) + 4 * is_cold

    samples = measured([draw])
    counts = samples.query("replicate == 1")["policy"].value_counts()
    assert (
        counts["SPREAD"] == counts["CONTROL"] == 4 < counts["LOAD_BALANCING"] == counts["DEFAULT"]
    )
    verdicts = policybench.verdicts(samples).set_index("policy")
    assert verdicts.loc["SPREAD", "ratio"] == pytest.approx(1, abs=0.003)
    assert verdicts["baseline_us"].nunique() == 1


def test_fewer_replicates_get_the_rounds_that_their_wider_intervals_need():
    draws = [two_modes(np.random.default_rng(4), 0.5, 1.03)] * 40
    verdicts = policybench.verdicts(measured(draws, replicates=3))
    assert (verdicts["verdict"] == "same").mean() >= 0.9


def test_more_rounds_never_run_into_the_time_limit(monkeypatch):
    """Each launch costs a tenth of a second, though little of that is in its sample."""
    draw, clock = two_modes(np.random.default_rng(0), 0.5, 1.2), [0.0]

    def slowly(*arm):
        clock[0] += 0.1
        return draw(*arm)

    monkeypatch.setattr("policybench.measuring.rounds.time", Mock(perf_counter=lambda: clock[0]))
    samples = measured([slowly], timeout=60)
    assert rounds_of(samples)[0] > 8 and samples.groupby("replicate").size().max() * 0.1 < 20


@pytest.mark.parametrize("ratio", [1.0, 1.015, 0.985])
def test_stopping_early_calls_no_tie_different(ratio):
    rng = np.random.default_rng(1)
    kinds = [(share, slow) for share in (0.02, 0.1, 0.5) for slow in (1.05, 1.2, 1.6)] * 40
    verdicts = policybench.verdicts(measured([two_modes(rng, *kind, ratio) for kind in kinds]))
    exact = verdicts["policy"] != "LOAD_BALANCING"
    assert not verdicts.loc[exact, "verdict"].isin(DIFFERENT).any()
    # A 95% interval may miss on one side once in 40, for a ratio that is right at the threshold.
    assert verdicts.loc[~exact, "verdict"].isin(DIFFERENT).mean() <= 1 / 100


def test_on_real_timings_it_never_contradicts_all_the_rounds(h100):
    """Each of five real processes is replayed, with UNSET's samples as the control's."""
    keys = [
        key for key in h100 if key not in ("policy", "replicate", "round", "time_us", "position")
    ]
    cells = [cell for _, cell in h100.groupby(keys, observed=True)]

    def replay(cell):
        cell = cell.sort_values("round").replace({"policy": {"UNSET": "DEFAULT"}})
        left = {key: list(own) for key, own in cell.groupby(["replicate", "policy"])["time_us"]}
        return lambda replicate, policy: left[replicate, policy].pop()

    samples = measured([replay(cell.astype({"policy": str})) for cell in cells], max_rounds=64)
    everything = pd.concat(cell.drop(columns=keys).assign(kernel=n) for n, cell in enumerate(cells))
    both = policybench.verdicts(samples).merge(
        policybench.verdicts(everything.astype({"policy": str})), "left", ["kernel", "policy"]
    )
    early, full = both["verdict_x"], both["verdict_y"].fillna("same")
    assert not ((early != full) & (early != "unclear") & (full != "unclear")).any()
    assert not early[both["policy"] != "LOAD_BALANCING"].isin(DIFFERENT).any()
    assert (early[both["ratio_y"] < 0.9] == "faster").all()
    assert rounds_of(samples).mean() < 32


@pytest.mark.parametrize(
    ("in_spec", "flags", "expected"),
    [
        ({}, {}, (4, 96)),
        ({}, {"rounds": 20}, (20, 20)),
        ({}, {"max_rounds": 64}, (4, 64)),
        ({"rounds": 20}, {"max_rounds": 64}, (20, 64)),
        ({"max_rounds": 64}, {"rounds": 100}, (100, 100)),
        ({}, {"max_rounds": 4}, (4, 4)),
        ({"rounds": 500, "max_rounds": 256}, {}, (500, 500)),
        (EXAMPLE, {}, (32, 256)),
        (EXAMPLE, {"preset": "quick"}, (32, 256)),
    ],
)
def test_rounds_alone_is_an_exact_count(in_spec, flags, expected):
    spec = make_request(in_spec, flags).spec
    assert (spec.rounds, spec.max_rounds) == expected


def test_a_run_stored_without_max_rounds_resumes_with_its_exact_count():
    spec = stored_request(read_meta(ROOT / "tests/data/format-1/unfinished")).spec
    assert (spec.rounds, spec.max_rounds) == (32, 32)


def test_a_rare_mode_of_one_policy_in_an_own_kernel_is_not_called_a_tie():
    rng = np.random.default_rng(2)
    rare, quiet = two_modes(rng, 0.05, 2), two_modes(rng, 0)
    draws = [lambda r, policy: (rare if policy == "LOAD_BALANCING" else quiet)(r, policy)] * 60
    verdicts = policybench.verdicts(measured(draws, EXAMPLE)).query("policy == 'LOAD_BALANCING'")
    assert "same" not in set(verdicts["verdict"])
    assert verdicts["ratio"].mean() == pytest.approx(1.05, abs=0.005)


def test_a_threshold_of_zero_still_gives_a_small_win_its_rounds():
    rng = np.random.default_rng(3)
    samples = measured([two_modes(rng, 0.5, 1.06, 0.99)] * 20, threshold=0, policy="load_balancing")
    verdicts = policybench.verdicts(samples, threshold=0).query("policy == 'LOAD_BALANCING'")
    assert (verdicts["verdict"] == "faster").mean() >= 0.7


def test_a_sweep_stops_early_and_says_so(script):
    script()
    run = policybench.sweep(kernel="fma", cluster_size=4, waves=1, seed=1, progress=False)
    assert run.samples["round"].max() == 3 and "5 processes of 4 to 96 rounds" in str(run)
    assert (run.conditions["timing_s"] <= run.conditions["elapsed_s"]).all()


def test_a_large_sweep_samples_the_control_and_checks_in_two_processes(script):
    script(troubles={"read": "wrong_result@4"}, trouble_from_replicate=1)
    run = policybench.sweep(
        kernel="fma,read",
        cluster_size="1-16",
        blocks_per_sm=[1, 2],
        waves=1,
        seed=1,
        params={"fma.iterations": [64, 128]},
        progress=False,
    )
    measured_cells = run.cells.query("status == 'ok'")
    assert (run.cells["status"] == "failed").sum() == 2
    assert 0.1 < len(run.control) / len(measured_cells) < 0.4


def test_a_ratio_on_the_threshold_is_said_to_be_about_that(script):
    script(gain=0.02, noise_us=0.1)
    shape = {"kernel": "fma", "cluster_size": 4, "blocks_per_sm": 2, "waves": 1}
    run = policybench.sweep(**shape, seed=1, out="run")
    assert "about 2% faster" in as_text(run_screen(parts_of(run), everything=True))


def test_only_cells_that_are_still_unclear_get_the_extra_replicates(script):
    """At 2.07% less time, a win is so near the threshold that five processes seldom settle it."""
    script(gain=0.0207)
    shapes = {"cluster_size": [2, 4], "blocks_per_sm": 2, "waves": [1, 2, 3, 4], "rounds": 8}
    run = policybench.sweep(kernel="fma", **shapes, seed=1, extra_replicates=1, progress=False)
    counts = run.verdicts.groupby("cluster_size")["replicates"].max()
    assert counts.to_dict() == {2: 5, 4: 6} and set(run.cells["status"]) == {"ok"}
    assert make_request({"replicates": 5}, {}).spec.extra_replicates == 0


def test_a_second_look_calls_a_ratio_on_the_threshold_no_more_often_than_its_interval_allows():
    rng = np.random.default_rng(5)
    verdicts = policybench.verdicts(
        measured([two_modes(rng, 0.5, 1.04, 1.02)] * 400, extra_replicates=3)
    )
    own = verdicts.query("policy == 'LOAD_BALANCING'")
    assert (own["replicates"] == 8).mean() > 0.1
    assert all((own["verdict"] == word).mean() <= 0.025 for word in ("slower", "same"))
