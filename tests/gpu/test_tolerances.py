"""How tolerances are settled. NumPy does the arithmetic here, so this needs no GPU."""

import numpy as np
import pytest

from policybench.workloads.workload import Output

LOGITS = np.random.default_rng(0).standard_normal(4096).astype("float32")


@pytest.fixture
def settled(monkeypatch):
    pytest.importorskip("cupy")
    from policybench.gpu import check

    monkeypatch.setattr(check, "cupy", np)
    monkeypatch.setattr(check, "_count", np.count_nonzero)

    def settle(expected, rtol=None, atol=None):
        return check.expecting(Output(expected, None, rtol, atol), expected)

    return settle


@pytest.mark.parametrize("masked", [1, 2048, 4000])
@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo("float32").min, -np.inf])
def test_a_mask_does_not_loosen_the_check_of_the_rest(settled, mask, masked):
    logits = LOGITS.copy()
    logits[:masked] += mask
    assert 0 < settled(logits).atol < 1e-4


@pytest.mark.parametrize("scale", [1e-6, 1, 1e12])
def test_other_values_are_judged_by_their_mean_magnitude(settled, scale):
    assert settled(LOGITS * scale).atol == pytest.approx(1e-4 * scale * abs(LOGITS).mean())


def test_so_are_values_that_are_all_large_and_alike(settled):
    assert settled(LOGITS + 1e4).atol == pytest.approx(1, rel=0.01)


def test_a_relative_tolerance_lets_no_wrong_index_pass(settled):
    output = settled(np.arange(128_000, dtype="int32"), rtol=0.01)
    assert (output.rtol, output.atol) == (0, 0)


def test_an_error_of_exactly_atol_is_within_it(settled):
    assert 1 < settled(np.zeros(4, "int8"), atol=1.0).atol < 1.000001
