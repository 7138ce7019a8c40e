"""Bands, on an H200's times for one softmax at 256 batch sizes, each under both policies."""

import numpy as np
import pandas as pd
import pytest

from policybench.model.rule import rule_for
from policybench.report.screen import run_screen
from policybench.report.text.blocks import as_text
from tests.drive import ROOT
from tests.programs.recorded import GPU, dealt, softmax, watched_launches


@pytest.fixture(scope="module")
def recorded():
    """Their speed drifts by a factor of two, so they are replayed in their order."""
    return pd.read_parquet(ROOT / "tests/data/h200-batches.parquet")


def in_pairs(launches, policies):
    """Those pairs of a size's successive launches that have so many different policies."""
    pairs = launches.groupby(["blocks", launches.groupby("blocks").cumcount() // 2])["policy"]
    return launches[(pairs.transform("nunique") == policies) & (pairs.transform("size") == 2)]


def test_a_few_bands_save_most_of_what_there_is_in_launches_that_they_never_saw(tmp_path, recorded):
    seen, later = in_pairs(recorded[:40_000], 2), recorded[40_000:]
    is_other = (seen["policy"] != "SPREAD").to_numpy()
    results = watched_launches(tmp_path, seen["blocks"].to_numpy(), is_other, seen["time_us"])

    speed = later["time_us"] / later.groupby("blocks")["time_us"].transform("median")
    steady = later.assign(time_us=later["time_us"] / speed.rolling(101, 1, center=True).median())
    means = steady.pivot_table("time_us", "blocks", "policy", observed=True)
    is_ruled = [bool(rule_for(results.policy_table, GPU.name, softmax(n))) for n in means.index]
    saved = (means["SPREAD"] - means["LOAD_BALANCING"])[is_ruled].sum() / means["SPREAD"].sum()
    assert len(results.policy_table) <= 12 and saved >= 0.018
    assert results.saving.share == pytest.approx(saved, abs=0.005)
    assert not rule_for(results.policy_table, GPU.name, softmax(1028))
    text = as_text(run_screen([results]))
    assert " blocks: LOAD_BALANCING, " in text and "grid.x >=" in text


@pytest.mark.parametrize("gain_us", [0.15, 0.5])
def test_a_traced_gain_is_not_claimed_for_the_program(tmp_path, gain_us):
    rng, sizes = np.random.default_rng(0), np.full(4000, 256)
    is_other = dealt(sizes, rng)
    times_us = 4 - gain_us * is_other + rng.normal(0, 0.02, len(sizes))
    results = watched_launches(tmp_path, sizes, is_other, times_us)
    assert results.saving.share == pytest.approx(gain_us / 5, rel=0.05)
    assert "Under tracing, these rules save" in as_text(run_screen([results]))


@pytest.mark.parametrize("seed", range(3))
def test_the_search_for_edges_finds_no_band_where_both_sides_are_one_policy(
    tmp_path, recorded, seed
):
    alike = in_pairs(recorded, 1)
    sizes = alike["blocks"].to_numpy()
    is_other = dealt(sizes, np.random.default_rng(seed))
    assert not watched_launches(tmp_path, sizes, is_other, alike["time_us"]).policy_table
