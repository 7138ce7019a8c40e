"""`fit_heuristic` claims no gain over a launch or at a size that was not timed."""

import itertools

import numpy as np
import pandas as pd
import pytest

import policybench
from policybench.tuning.heuristics.fitting import Timings, _Grower
from policybench.tuning.heuristics.tree import Node
from tests.drive import ROOT

SIZES = ROOT / "notebooks/data/sizes"
SHIPPED = {"cluster_size": "1 if columns <= 16384 else 4"}


def frame():
    rows = itertools.product([1, 16, 64, 256], [1024, 65536], [1, 8], ["DEFAULT", "SPREAD"], [0, 1])
    table = pd.DataFrame(rows, columns=["batch", "n", "cluster_size", "policy", "repeat"])
    return table.eval("time_us = 2 + cluster_size + n / 1000 / cluster_size + repeat / 100")


def test_a_present_launch_that_was_not_timed_is_refused():
    with pytest.raises(policybench.UsageError, match=r"256.* has no time"):
        policybench.fit_heuristic(SIZES, present=SHIPPED | {"block_size": 256})
    only_8 = frame().query("cluster_size == 8")
    with pytest.raises(policybench.UsageError, match="has no time"):
        policybench.fit_heuristic(only_8, ["batch", "n"], present={"cluster_size": 4})


def test_the_code_says_what_was_held_fixed():
    present = SHIPPED | {"block_size": 1024, "blocks_per_sm": "max", "policy": "default"}
    assert "block_size=1024" in policybench.fit_heuristic(SIZES, present=present).code("cpp")
    assert "k=2048" in policybench.load(ROOT / "results/top-k").heuristic.code("python")


def test_a_column_that_moves_the_time_is_not_averaged_away():
    with pytest.raises(policybench.UsageError, match="depend on n"):
        policybench.fit_heuristic(frame(), "batch")
    with pytest.raises(policybench.UsageError, match="depend on columns"):
        policybench.fit_heuristic(SIZES, "rows")
    heuristic = policybench.fit_heuristic(frame(), ["batch", "n"])
    assert [heuristic(batch=4, n=n)["cluster_size"] for n in (1024, 65536)] == [1, 8]


def test_whole_numbers_held_as_floats_are_integers_in_the_code():
    floats = frame().astype(dict.fromkeys(["batch", "n", "cluster_size"], float))
    heuristic = policybench.fit_heuristic(floats, ["batch", "n"], present={"cluster_size": 8})
    assert "double" not in heuristic.code("cpp") and heuristic.gain[0] > 0.1


@pytest.mark.parametrize(("spread_us", "expected"), [(9.92, "DEFAULT"), (9.5, "SPREAD")])
def test_a_policy_is_changed_only_for_a_clear_gain(spread_us, expected):
    times_us = {(4, "DEFAULT"): 12, (4, "SPREAD"): 12, (2, "DEFAULT"): 10, (2, "SPREAD"): spread_us}
    rows = [(n, *launch, time_us) for n in range(1, 17) for launch, time_us in times_us.items()]
    samples = pd.DataFrame(rows, columns=["n", "cluster_size", "policy", "time_us"])
    present = {"cluster_size": 4, "policy": "DEFAULT"}
    heuristic = policybench.fit_heuristic(samples, "n", present=present)
    assert heuristic(n=8) == {"cluster_size": 2, "policy": expected}


@pytest.mark.parametrize(("step_us", "threshold"), [(0.001, 4096), (3, 4160)])
def test_a_threshold_is_rounded_down_only_where_that_costs_next_to_nothing(step_us, threshold):
    rows = []
    for n in range(64, 8192, 64):
        ahead_us = step_us if n == 4160 else 3 if n < 4160 else -3
        rows += [(n, 1, 10 - ahead_us), (n, 2, 10)]
    samples = pd.DataFrame(rows, columns=["n", "cluster_size", "time_us"])
    heuristic = policybench.fit_heuristic(samples, "n")
    assert heuristic.leaves["sizes"][0] == f"n <= {threshold}"


def test_a_split_that_decides_nothing_is_dropped():
    launches = [{"cluster_size": 1}, {"cluster_size": 2}]
    times_us = np.array([[1, 2], [1, 2], [2, 1], [2, 1]], float)
    timings = Timings(pd.DataFrame({"n": [1, 2, 3, 4]}), np.ones(4), launches, times_us, None)
    one, two = map(Node, launches)
    needed = Node(size="n", threshold=2, low=one, high=two)
    grown = Node(size="n", threshold=3, low=needed, high=two)
    assert _Grower(timings, 12).tidied(grown, np.arange(4)) == needed
