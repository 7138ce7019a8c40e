"""The real engine and store, on the scripted device."""

from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import policybench
from policybench.api.publish import heatmap_images
from policybench.measuring.rounds import round_orders


def balancing(run):
    return list(run.verdicts.query("policy == 'LOAD_BALANCING'")["verdict"])


def test_a_sweep_finds_the_scripted_wins_and_stores_everything(script, sweep):
    script(plots=True)
    run = sweep(replicates=3)
    assert balancing(run) == ["same", "faster", "slower"]
    assert list(run.control["verdict"]) == ["same"] * 3
    assert len(run.samples) == 3 * 4 * 3 * 8 and run.complete and not run.warnings
    assert run.path.parent == Path("results")
    stored = {path.name for path in run.path.rglob("*")}
    assert {"run.json", "samples.parquet", "summary.csv", "fma.png"} <= stored
    assert "journal.jsonl" not in stored
    assert {"format_version", "spec", "gpu", "packages", "kernels", "git"} <= set(run.meta)
    assert run.summary["throughput"][0] == pytest.approx(1e6 / 20 / 1000, rel=0.01)
    assert len(pd.read_csv(run.path / "summary.csv")) == 9
    pd.testing.assert_frame_equal(policybench.load(run.path).verdicts, run.verdicts)
    again = policybench.verdicts(run).query("policy == 'SPREAD'")
    assert list(again["ratio"]) == list(run.verdicts.query("policy == 'SPREAD'")["ratio"])


def test_each_replicate_is_a_fresh_process(script, sweep):
    script(log="log")
    sweep(replicates=3)
    pid, _, _, replicate = np.loadtxt("log").T
    assert len(set(pid)) == len(set(zip(pid, replicate, strict=True))) == 3


def test_the_seed_decides_the_order(script, sweep):
    script()
    first, same, other = (list(sweep(seed=seed).samples["policy"]) for seed in (1, 1, 2))
    assert first == same != other


@given(st.integers(2, 6), st.integers(1, 5), st.integers(0, 2**53))
def test_every_arm_takes_every_position_equally_often(arms, squares, seed):
    orders = np.array(round_orders(arms, arms * squares, (seed, 0)))
    assert (np.sort(orders, axis=1) == np.arange(arms)).all()
    assert (np.repeat(np.arange(arms), squares) == np.sort(orders, axis=0).T).all()


@pytest.mark.parametrize("policy", ["default,spread", "spread,default"])
def test_a_slow_start_does_not_favour_a_policy(script, sweep, policy):
    script(slow_launches=130)
    run = sweep(policy=policy, rounds=32, replicates=5)
    assert run.samples["time_us"].max() > 25
    assert set(run.verdicts["verdict"]) | set(run.control["verdict"]) == {"same"}


def test_a_fourth_policy_needs_no_code(script, sweep):
    script(plots=True, policies=("DEFAULT", "DSMEM_LOCALITY"))
    assert set(sweep().verdicts["policy"]) == {"DSMEM_LOCALITY"}


def test_unlaunchable_cells_are_skipped_with_their_reason(script, sweep):
    script(plots=True)
    run = sweep(block_size=1024, blocks_per_sm=[4, "max"], cluster_size=2)
    assert list(run.cells["status"]) == ["skipped", "ok"]
    assert run.cells["reason"][0] == "too many threads for one SM"
    assert run.verdicts["blocks_per_sm"].isna().all() and len(run.verdicts) == 2


@pytest.mark.parametrize(
    "trouble", ["fault", "compile", "wrong_result", "out_of_memory", "crash", "timeout", "lost"]
)
def test_trouble_fails_only_its_own_cells(script, sweep, trouble):
    script(troubles={"read": trouble}, log="log")
    run = sweep(
        kernel="fma,read,barrier", cluster_size=4, timeout=0.5 if trouble == "timeout" else 60
    )
    assert list(run.cells["status"]) == ["ok", "failed", "ok"]
    assert run.cells["cause"][1] == trouble and run.cells["reason"][1]
    assert balancing(run) == ["faster", "faster"]
    if trouble != "compile":
        pid, _, cell, _ = np.loadtxt("log").T
        assert list(cell) == [0, 1, 2, 0, 2] and pid[1] != pid[2]
        diagnosis = (run.path / "diagnostics/cell-1.txt").read_text()
        assert "kernel: read" in diagnosis and "in measure" in diagnosis


def test_a_late_failure_keeps_its_samples_but_gets_no_verdict(script, sweep):
    script(troubles={"fma": "wrong_result@4"}, trouble_from_replicate=1)
    run = sweep()
    assert 4 in set(run.samples["cluster_size"])
    assert (
        set(run.verdicts["cluster_size"])
        == set(policybench.verdicts(run)["cluster_size"])
        == {2, 16}
    )


def test_a_lost_round_is_timed_again(script, sweep):
    script(troubles={"fma": "stall"})
    assert len(sweep().samples) == 3 * 4 * 2 * 8


def test_throttled_cells_get_a_status_and_no_clear_verdict(script, sweep):
    script(
        conditions={"sm_clock_mhz": 900, "throttle_reasons": "hw_slowdown", "other_processes": 1}
    )
    run = sweep()
    assert set(run.cells["status"]) == {"throttled"} and set(run.verdicts["verdict"]) == {"unclear"}
    assert "hw_slowdown" in run.warnings[0] and "Other processes" in run.warnings[-1]


def test_a_card_that_cannot_be_opened_ends_the_sweep(script, sweep):
    script(cannot_open=True)
    with pytest.raises(policybench.NoGpuError, match="DEVICE_UNAVAILABLE"):
        sweep(out="run")
    assert not policybench.load("run").complete


def test_all_devices_get_a_run_each(script, sweep, caplog):
    script(cards=(0, 1, 2), log="log", cell_s=0.1)
    run = sweep(device="all", out="both")
    assert "Skipping GPU 2, Old" in caplog.text
    assert [part.meta["gpu"]["index"] for part in policybench.load("both").runs] == [0, 1]
    assert list(run.side_by_side()["ratio"]) == ["Scripted A", "Scripted B"]
    assert Path("both/plots/fma.png").exists()
    pid, gpu, _, _ = np.loadtxt("log").T
    assert not set(pid[gpu == 0]) & set(pid[gpu == 1])
    assert np.count_nonzero(np.diff(gpu)) > 1, "the cards took turns instead of running at once"


@pytest.mark.parametrize("device", [1, "1", "GPU-BBBBBBBB", ["bbbb", 2]])
def test_a_device_by_index_or_uuid(script, sweep, device):
    script(cards=(0, 1, 2))
    assert sweep(device=device, replicates=1).meta["gpu"]["name"] == "Scripted B"


def test_unusable_devices(script, sweep):
    script(cards=(0, 2))
    with pytest.raises(policybench.UsageError, match=r"device: 5 .*0 \(Scripted A"):
        sweep(device=5)
    with pytest.raises(policybench.NoGpuError, match=r"9\.0"):
        sweep(device=2)
    assert not Path("results").exists()


def test_plots_are_the_same_when_workers_draw_them(script, sweep, monkeypatch):
    script()
    summary = sweep(kernel="empty,fma,read,skew,barrier", replicates=1).summary
    drawn = []
    for cores in (1, 4):
        monkeypatch.setattr("os.sched_getaffinity", lambda pid, cores=cores: range(cores))
        with matplotlib.rc_context({"savefig.dpi": 50}):
            drawn.append(heatmap_images(summary))
        monkeypatch.setattr("policybench.report.figures.heatmap.heatmap", None)
    assert drawn[0] == drawn[1] and len(drawn[0]) == 5
