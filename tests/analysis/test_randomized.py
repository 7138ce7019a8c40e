"""Verdicts on launches that were timed inside a program."""

import numpy as np
import pandas as pd
import pytest

from policybench.analysis.statistics.designs import DealtLaunches
from policybench.analysis.verdicts import judge
from tests.drive import ROOT

ARMS = np.array(["UNSET", "LOAD_BALANCING", "CONTROL"])


def dealt(cells, rng, ratio=1.0):
    """Each cell's times, in order, with the arms dealt in shuffled rounds."""
    frames = []
    for cell, times_us in enumerate(cells):
        rounds = len(times_us) // 3
        arms = ARMS[rng.permuted(np.tile(np.arange(3), (rounds, 1)), axis=1).ravel()]
        times_us = np.asarray(times_us)[: 3 * rounds] * np.where(arms == "LOAD_BALANCING", ratio, 1)
        columns = {"cell": cell, "policy": arms, "replicate": 0, "time_us": times_us}
        frames.append(pd.DataFrame(columns).assign(round=np.arange(3 * rounds) // 3))
    return judge(pd.concat(frames, ignore_index=True), ["cell"], "UNSET", 0.02, DealtLaunches())


@pytest.fixture(scope="module")
def real():
    """The times of each launch shape of two programs on an H100, under one policy."""
    launches = pd.read_parquet(ROOT / "tests/data/h100-in-place.parquet").query(
        "policy == 'SPREAD'"
    )
    shapes = launches.groupby(["kernel", "blocks", "cluster_size", "shared_bytes"], observed=True)
    return [times.to_numpy()[1:] for _, times in shapes["time_us"] if len(times) > 8]


def test_real_launches_of_one_policy_are_never_called_different(real):
    verdicts = dealt(real * 5, np.random.default_rng(0))
    assert len(verdicts) > 1500 and not verdicts["verdict"].isin(["faster", "slower"]).any()


@pytest.mark.parametrize("launches", [12, 24, 60])
def test_launches_that_differ_in_work_rarely_fool_it(launches):
    rng = np.random.default_rng(launches)
    verdicts = dealt(rng.choice([20.0, 40.0], (1500, launches)), rng)
    assert verdicts["verdict"].isin(["faster", "slower"]).mean() <= 1 / 1000
    assert ((verdicts["ratio_low"] <= 1) & (verdicts["ratio_high"] >= 1)).mean() >= 0.95


def test_a_tenth_is_found_in_most_real_shapes(real):
    verdicts = dealt([times for times in real if len(times) >= 32], np.random.default_rng(1), 0.9)
    assert (verdicts.query("policy == 'LOAD_BALANCING'")["verdict"] == "faster").mean() >= 0.5
