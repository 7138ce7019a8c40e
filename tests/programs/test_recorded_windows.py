"""The watch's judge, on an H200's windows of benchmarks/steps.cu, all under one policy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from policybench.api.run import parts_of
from tests.drive import ROOT

LAUNCHES = 24


def dealt(results, recorded, rng, ratio=1.0):
    """The results of a run with those windows, whose arms are drawn now."""
    position = recorded.groupby("shape").cumcount().to_numpy()
    cell, rounds = recorded["shape"].to_numpy(int), position // 2
    is_other = (position + rng.integers(2, size=(36, 64))[cell, rounds]) % 2 == 1
    windows = pd.DataFrame({"cell": cell, "round": rounds, "window": range(len(cell))}).assign(
        policy=np.where(is_other, "LOAD_BALANCING", "UNSET"),
        time_us=LAUNCHES * recorded["step_us"].to_numpy() * np.where(is_other, ratio, 1),
        held_out=rounds % 4 == 1,
        timed_by="events",
        launches=LAUNCHES,
        usual_us=0.0,
        weight=1.0,
        replicate=0,
    )
    return replace(results, tables=replace(results.tables, own={"windows": windows}))


@pytest.fixture
def results(watched):
    """Its kernels take 10 us, a small part of a recorded step, so the threshold hides little."""
    return parts_of(watched("many-shapes")[0])[0]


@pytest.fixture(scope="module")
def kinds():
    return dict(iter(pd.read_parquet(ROOT / "tests/data/h200-windows.parquet").groupby("kind")))


def test_a_program_with_nothing_to_gain_gets_a_rule_in_at_most_one_run_of_twenty(results, kinds):
    rng = np.random.default_rng(0)
    runs = [dealt(results, recorded, rng) for recorded in kinds.values() for _ in range(20)]
    assert sum(not run.changes.empty for run in runs) <= 3


def test_a_tenth_of_a_step_is_found_in_most_shapes(results, kinds):
    rng = np.random.default_rng(0)
    for recorded in kinds.values():
        assert len(dealt(results, recorded, rng, 0.9).changes) >= 0.8 * 36
