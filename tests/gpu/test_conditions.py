"""Neighbours and partitions on a real GPU."""

import time

import pytest

import policybench
from policybench.analysis.capacity import partitioned
from policybench.measuring.tracing import summarize
from policybench.workloads.workload import Unlaunchable
from tests.gpu.test_measure import balancing, cupy, spinner  # noqa: F401 - fixtures
from tests.gpu.test_source import kernel, outcome

pytestmark = pytest.mark.gpu
BOTH = ["SPREAD", "LOAD_BALANCING"]


@pytest.mark.parametrize("sms", ["all", 64])
@pytest.mark.parametrize("neighbour", ["none", "idle:8", "memory:15"])
def test_traced_first_waves_are_as_predicted(stage, device, sms, neighbour):
    groups = [*map(len, device.topology().sm_ids)]
    for size, occupancy in ((2, 2), (4, 2), (6, 4)):
        shape = {"cluster_size": size, "blocks_per_sm": occupancy}
        trial = stage("linger", neighbour=neighbour, sms=sms, waves=2, **shape)
        traces = trial.trace([BOTH] * 6)
        predicted = policybench.predict(groups, **shape, neighbour=neighbour, sms=sms).set_index(
            "policy"
        )
        for held, launches in zip(trial.held_sms or [[]] * 6, traces, strict=True):
            first_waves = summarize(launches, size, 1)["first_wave_blocks"]
            assert not set(held) & set(launches[..., 0].ravel())
            for policy, first in zip(BOTH, first_waves, strict=True):
                if held:
                    left = trial.topology.beside(held)
                    assert first == size * left.resident_clusters(size, occupancy, policy)
                middle = predicted.loc[policy, "resident_blocks"]
                assert first == pytest.approx(middle, rel=0.3 if held else 0)
        assert len({tuple(held) for held in trial.held_sms}) == (6 if neighbour != "none" else 0)


@pytest.mark.parametrize("sms", [8, 30, 64, 96, 120, 124])
def test_a_partition_is_granted_and_holds_what_is_predicted(stage, device, sms):
    expected = partitioned(device.topology(), sms)
    for size in (*range(1, 10), 12, 16):
        if not expected.resident_clusters(size, 2, "SPREAD"):
            with pytest.raises(Unlaunchable):
                stage("linger", sms=sms, cluster_size=size)
            continue
        trial = stage("linger", sms=sms, cluster_size=size)
        assert trial.facts.sm_count == len(expected.sms)
        for policy in BOTH:
            assert trial.resident_clusters[policy] == expected.resident_clusters(size, 2, policy)


def test_a_neighbour_is_no_part_of_the_time_but_a_busy_one_slows_memory(stage):
    def mean_us(name, **settings):
        rounds = stage(name, cluster_size=2, **settings).time([BOTH] * 20)
        return sum(map(sum, rounds)) / 40

    assert mean_us("empty", neighbour="idle:16") == pytest.approx(mean_us("empty"), abs=1)
    busy, idle = (mean_us("read", waves=4, neighbour=f"{kind}:32") for kind in ("memory", "idle"))
    assert busy > 1.1 * idle


def test_a_neighbour_ends_by_itself_and_says_so(device):
    neighbour = device.bench.lane(None).neighbour
    with neighbour.holding([3, 5], False, limit_s=0.02):
        assert neighbour.held() == [3, 5]
        time.sleep(0.1)
        assert neighbour.held() == []


@pytest.mark.parametrize("launch", ["stream", "graph"])
def test_a_users_source(launch):
    definition = kernel(reference=lambda x: x * 2, reset=True)
    assert outcome(definition, neighbour="memory:8", sms=32, launch=launch, l2="flushed") == "ok"
    assert "no room for a SPREAD cluster of 4" in outcome(definition, neighbour="idle:30", sms=32)
    assert "partition of 1000" in outcome(definition, sms=1000)


def test_a_function(spinner, cupy):  # noqa: F811
    (spin, _), total = spinner, cupy.zeros(4)

    def fn(stream):
        spin(stream)
        total.__iadd__(1)

    run = policybench.measure(fn, neighbour="none,idle:16", sms="all,64", rounds=8)
    alone, part, beside, both = run.summary.query("policy == 'SPREAD'")["kernel_us"]
    print(run)
    assert alone < part <= both * 1.02 and beside < part and not total.any()
    assert list(run.cells["sm_count"][1::2]) == [64, 64] and run.samples["held_sms"].nunique() == 17
    run.graph().launch()
    assert total[0].item() == 1


def test_a_given_graph_is_sized_up_in_the_partition_that_it_was_captured_in(spinner):  # noqa: F811
    from policybench.gpu.bench import partition

    builder = partition(0, 32).create_stream().create_graph_builder().begin_building()
    spinner[0](builder.stream)
    run = policybench.measure(builder.end_building(), rounds=4)
    assert run.placement["resident_blocks"].max() <= 2 * 32
