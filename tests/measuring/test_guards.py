"""What the engine does so that a sample, and a cell's status, mean what they say."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from policybench.measuring.ledger import Ledger
from policybench.measuring.replicate import measure_cell
from policybench.measuring.rounds import Exactly, cell_order, endless_orders, time_rounds
from policybench.model.measurement import Measurement
from tests.analysis.test_guards import kernel_job
from tests.scripted import Scripted


@pytest.fixture
def job(script):
    script()
    return kernel_job(policy="DEFAULT,SPREAD", replicates=3)


@pytest.mark.parametrize(
    ("clock_mhz", "reasons", "status"),
    [(500, "hw_slowdown", "throttled"), (1900, "sw_power_cap", "ok"), (500, "", "ok")],
)
def test_a_cell_is_throttled_only_at_a_low_clock_with_a_reason(job, clock_mhz, reasons, status):
    backend = Scripted(conditions={"sm_clock_mhz": clock_mhz, "throttle_reasons": reasons})
    assert measure_cell(backend.open(job.gpu, (0,)), job, job.cells[0]).status == status


def test_after_a_lost_round_every_time_still_belongs_to_its_arm():
    def time(rounds):
        timed = [[float(policy) for policy in order] for order in rounds]
        return [None, *timed[1:]] if len(rounds) > 1 else timed

    trial = Mock(time=time, time_in_place=lambda rounds: None)
    rounds = time_rounds(trial, "012", endless_orders(3, [0]), Exactly(6))
    assert len(rounds.orders) == 6 and rounds.times_us == rounds.orders


def measured(*ratios):
    """A replicate for each, in which SPREAD takes that much of the other arms' time."""
    swing = np.resize([0.001, -0.001], 8).tolist()
    return [
        Measurement(
            0,
            replicate,
            "ok",
            orders=[[0, 1, 2]] * 8,
            times_us=[[10 + each, 10 * ratio - each, 10] for each in swing],
        )
        for replicate, ratio in enumerate(ratios)
    ]


def test_a_few_processes_that_straddle_the_threshold_get_more(job):
    assert Ledger(job.spec, measured(0.96, 0.98, 1.0)).unsettled() == {0}


def test_extra_replicates_do_not_change_which_cells_get_them(job):
    assert Ledger(job.spec, measured(0.88, 0.9, 0.97, *[0.9] * 3)).unsettled() == {0}


def test_a_kernel_that_is_timed_in_place_is_settled_by_that_time(job):
    pairs = zip(measured(1, 1, 1), measured(0.88, 0.9, 0.97), strict=True)
    ledger = Ledger(job.spec, [replace(whole, kernel_us=own.times_us) for whole, own in pairs])
    assert ledger.unsettled() == {0}


def test_a_cell_that_stays_on_the_threshold_gets_no_more(job):
    spec = replace(job.spec, replicates=5)
    assert not Ledger(spec, measured(0.96, 0.97, 0.98, 0.99, 1.0)).unsettled()


def test_a_cell_that_has_failed_is_not_launched_again(job):
    assert not Ledger(job.spec, [Measurement(0, 0, "failed", "timeout")]).lacks(job.cells[0], 1)


def test_each_replicate_visits_the_cells_in_another_order(job):
    cells = kernel_job(cluster_size="1-8").cells
    assert cell_order(cells, (1, 0)) != cell_order(cells, (1, 1))
