import json
from pathlib import Path

import numpy as np
import pytest

import policybench
from policybench.tracking.steps import find_changes

SERIES = ["kernel", "cluster_size", "blocks_per_sm", "waves", "policy"]


def find_steps(*arguments):
    return find_changes(*arguments)[0]


@pytest.fixture(scope="module")
def flat(h100):
    """576 series of 100 runs, each run five processes drawn from that series' ten real ones."""
    processes = h100.groupby([*SERIES, "replicate"])["time_us"].mean().unstack().to_numpy()
    drawn = processes[:, np.random.default_rng(0).integers(0, 10, (100, 5))]
    return drawn.mean(axis=2), drawn.std(axis=2, ddof=1) / 5**0.5


@pytest.mark.parametrize("runs", [6, 20, 100])
def test_quiet_on_real_noise(flat, runs):
    for times, errors in zip(*flat, strict=True):
        assert find_changes(times[:runs], errors[:runs], 0.03, 576) == ([], None)


@pytest.mark.parametrize("factor", [1.05, 1 / 1.05])
def test_a_five_percent_step_is_found_where_it_happened(flat, factor):
    step = np.where(np.arange(100) < 60, 1, factor)
    found = [
        [at for at, _, _ in find_steps(t * step, e, 0.03, 576)] for t, e in zip(*flat, strict=True)
    ]
    assert np.mean([places == [60] for places in found]) >= 0.97
    assert all(len(places) <= 1 for places in found)


def test_one_odd_run_is_no_step_but_two_are(flat):
    times, errors = (each[0].copy() for each in flat)
    times[[30, 99]] *= 1.5
    assert find_steps(times, errors, 0.03, 576) == []
    times[98] *= 1.5
    assert [at for at, _, _ in find_steps(times, errors, 0.03, 576)] == [98]


def test_a_stall_in_one_run_hides_no_step(flat):
    times, errors = (each[0, :20].copy() for each in flat)
    times[10:] *= 1.1
    errors[3], times[3] = 20 * times[3], 21 * times[3]
    assert [step.at for step in find_steps(times, errors, 0.03, 576)] == [10]


def test_a_slow_drift_is_a_drift_and_a_step_is_not(flat):
    def changes(factors):
        series = zip(*flat, strict=True)
        return [find_changes(t[:60] * factors, e[:60], 0.03, 576) for t, e in series]

    drifting = changes(np.linspace(1, 1.2, 60))
    ratios = [drift.after_us / drift.before_us for steps, drift in drifting if drift and not steps]
    assert len(ratios) >= 0.9 * 576 and np.median(ratios) == pytest.approx(1.2, abs=0.01)
    assert all(steps or drift for steps, drift in drifting)
    assert np.mean([bool(drift) for _, drift in changes(np.repeat([1, 1.2], 30))]) < 0.01


def measured(out, seed):
    return policybench.measure(lambda: [("gemm", 4)], rounds=8, seed=seed, out=out)


def dated(run, day, **gpu):
    about = {"created": f"2026-01-{day:02}T00:00:00+00:00", "gpu": run.meta["gpu"] | gpu}
    (run.path / "run.json").write_text(json.dumps(run.meta | about))


def test_each_card_has_its_own_history(script, cli):
    for day in range(1, 13):
        card = day % 2
        script(gain=1 - 0.6 * (1.15 if card else 1) * (1.12 if day > 6 else 1))
        run = measured(f"runs/{day}/card", day)
        dated(run, day, uuid=str(card) * 32)
    steps = policybench.history("runs").steps
    assert list(steps["run"]) == ["7/card", "8/card"] and steps["card"].nunique() == 2
    assert list(steps["ratio"]) == pytest.approx([1.12] * 2, abs=0.02)
    assert (
        len(policybench.load("runs").runs) == 12 and cli("history runs").stdout.count("Step") == 2
    )


def test_the_command_reports_a_drift(script, cli):
    for day in range(1, 16):
        script(gain=0.3 - 0.007 * day)
        dated(measured(f"runs/{day}", day), day)
    assert "Drift, under way by" in cli("history runs").stdout
    (drift,) = json.loads(cli("history runs --drifts --format json").stdout)
    assert drift["ratio"] == pytest.approx(0.805 / 0.707, abs=0.02)


def test_the_command_names_the_commit_and_the_driver(script, sweep, cli):
    for day in range(1, 7):
        script(gain=0.3 if day < 4 else 0.25)
        run = sweep(out=f"runs/{9 - day}", seed=day, replicates=1)
        gpu = run.meta["gpu"] | {"driver_version": "580" if day < 4 else "590"}
        about = {
            "created": f"2026-01-0{day}T00:00:00+00:00",
            "git": {"commit": f"c{day}"},
            "gpu": gpu,
        }
        (run.path / "run.json").write_text(json.dumps(run.meta | about))
    Path("runs/junk").mkdir()
    Path("runs/junk/cells.parquet").touch()
    Path("runs/junk/run.json").write_text("{")

    result = cli("history runs --plots trends")
    assert "Step at 5; changed: driver 580 -> 590; commit c3 -> c4" in result.stdout
    assert "junk/run.json" in result.stderr and Path("trends/scripted-a.png").exists()
    (step,) = json.loads(cli("history runs --format json").stdout)
    assert (step["cluster_size"], step["policy"], step["commit"]) == (4, "LOAD_BALANCING", "c4")
    assert step["ratio"] == pytest.approx(0.75 / 0.7, abs=0.02)
    assert len(cli("history runs --times --format csv").stdout.splitlines()) == 1 + 6 * 9
    assert policybench.history("runs", threshold=0.2).steps.empty
    assert "four runs or more" in cli("history runs/5").stdout
    assert cli("history trends").returncode == 2
