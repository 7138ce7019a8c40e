import time
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

pytestmark = pytest.mark.gpu


def mean_us(trial, policy="DEFAULT", rounds=32):
    return np.mean(trial.time([[policy] * 4] * rounds))


def pausing(launch, seconds):
    def paused():
        time.sleep(seconds)
        launch()

    return paused


@pytest.mark.parametrize("l2", ["warm", "flushed"])
@pytest.mark.parametrize("launch", ["stream", "graph"])
def test_a_host_pause_does_not_change_the_time(stage, launch, l2):
    trial = stage("empty", launch=launch, l2=l2)
    trial.launches["PAUSED"] = pausing(trial.launches["DEFAULT"], 0.001)
    assert mean_us(trial, "PAUSED") == pytest.approx(mean_us(trial), abs=0.3)


@pytest.mark.parametrize("l2", ["warm", "flushed"])
def test_a_pause_longer_than_the_gate_loses_the_round(stage, l2):
    trial = stage("empty", l2=l2)
    trial.launches["PAUSED"] = pausing(trial.launches["DEFAULT"], 0.2)
    rounds = trial.time([["DEFAULT"], ["PAUSED"], ["DEFAULT"], ["DEFAULT"]])
    assert [times is None for times in rounds] == [False, True, False, False]


def test_time_follows_the_work(stage):
    short, long, longer = (
        mean_us(stage("fma", cluster_size=2, params={"iterations": n})) for n in (2048, 4096, 8192)
    )
    assert longer - long == pytest.approx(2 * (long - short), rel=0.05)


def test_flushing_evicts_a_buffer_that_fits_in_l2(stage):
    warm, flushed = (
        mean_us(stage("read", params={"mib": 16}, l2=l2)) for l2 in ("warm", "flushed")
    )
    assert flushed > 1.15 * warm


def test_the_flush_leaves_the_cache_as_cold_as_a_memset_does(stage, gpu):
    import cupy

    trial, scratch = stage("read", params={"mib": 16}), cupy.empty(gpu.l2_bytes, cupy.uint8)
    memset = partial(scratch.data.memset_async, 0, scratch.size)
    after_memset = mean_us(replace(trial, before_each=[memset]))
    flushed = mean_us(stage("read", params={"mib": 16}, l2="flushed"))
    assert flushed == pytest.approx(after_memset, rel=0.03)


def test_a_launch_that_raises_leaves_the_gate_open(stage, device):
    trial = stage("empty", l2="flushed")
    trial.launches["BROKEN"] = Mock(side_effect=ValueError)
    with pytest.raises(ValueError):
        trial.timer.time([[trial.launches["DEFAULT"], trial.launches["BROKEN"]]])
    began_s = time.perf_counter()
    device.bench.stream.sync()
    assert time.perf_counter() - began_s < 0.05


@pytest.mark.parametrize("launch", ["stream", "graph"])
def test_the_policy_reaches_the_hardware(stage, launch):
    """At some shape, only LOAD_BALANCING fits a full grid into one wave."""
    trials = (stage("fma", cluster_size=size, launch=launch) for size in (3, 4, 6, 8))
    assert min(mean_us(t, "LOAD_BALANCING") / mean_us(t, "SPREAD") for t in trials) < 0.9


def test_the_card_and_its_conditions_are_read(gpu, device):
    assert gpu.driver_version and gpu.memory_bytes
    conditions = device.conditions()
    assert 0 < conditions.sm_clock_mhz <= gpu.max_sm_clock_mhz
    assert conditions.throttle_reasons is not None and conditions.other_processes is not None
