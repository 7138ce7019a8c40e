"""Whatever the library cannot be sure of goes on as the program asked."""

import pytest


@pytest.mark.parametrize(
    "call", ["cuOccupancyMaxActiveClusters", "cuFuncGetName", "cuCtxGetDevice", "cuStreamGetId"]
)
def test_a_launch_is_left_alone_if_the_driver_will_not_answer(watched, monkeypatch, call):
    monkeypatch.setenv("STAND_IN", call)
    run, seen = watched("wins")
    assert seen["policies"] == [0, 180, 0, 0] and run.verdicts.empty


def test_a_launch_that_the_library_cannot_read_goes_to_the_driver_as_it_is(watched):
    assert watched("odd")[1]["policies"] == [180, 0, 0, 0]


def test_a_tight_grid_is_known_by_its_functions_policy_and_by_what_default_means(
    watched, monkeypatch
):
    for steps in "declared", "declared-by-kernel":
        run, seen = watched(steps)
        assert seen["policies"][0] >= 180 and "may wait for each other" in str(run)
    monkeypatch.setenv("STAND_IN", "default-balances")
    assert watched("tight-default")[1]["policies"] == [180, 0, 0, 0]


def test_only_the_nodes_that_may_be_changed_are(watched):
    run, seen = watched("mixed-graph")
    assert seen["policies"][0] == 360 and seen["policies"][1] < 180 < seen["policies"][2]
    assert list(run.verdicts["blocks"]) == [264] and (run.kernels["left_alone"] != "").sum() == 3


@pytest.mark.parametrize(
    ("steps", "driver"),
    [
        ("allocating-graph", ""),
        ("device-graph", ""),
        ("newer-edit mixed-graph", ""),
        ("mixed-graph", "device-updatable"),
        ("mixed-graph", "cuptiGetGraphExecId"),
        ("mixed-graph", "one-executable"),
        ("mixed-graph", "twins-fail"),
        ("mixed-graph", "cuEventCreate"),
        ("mixed-graph", "cuEventRecord"),
    ],
)
def test_a_graph_whose_twins_cannot_be_trusted_runs_as_it_is(watched, monkeypatch, steps, driver):
    monkeypatch.setenv("STAND_IN", driver)
    run, seen = watched(steps)
    assert seen["policies"] == [360, 180, 180, 0] and seen["executables"] == 0
    assert run.verdicts.empty and "Nothing to gain" not in str(run)


def test_no_event_goes_to_a_stream_that_the_program_has_destroyed(watched):
    run, seen = watched("short-lived")
    assert run.meta["program"]["exit_statuses"] == [0] and seen["events"] > 100
