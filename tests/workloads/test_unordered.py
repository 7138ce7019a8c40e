"""An unordered array's differing values."""

import numpy as np

from policybench.workloads.arrays import unmatched


def test_one_other_value_counts_once_however_many_it_shifts():
    expected = np.arange(4096).reshape(2, 2048)
    actual = expected.copy()
    actual[1, 0] = 9999
    assert unmatched(np.sort(actual), expected) == 1


def test_repeats_and_other_rows_match_nothing():
    assert unmatched(np.array([[-1, -1, -1, 5]]), np.array([[-1, 2, 3, 5]])) == 2
    assert unmatched(np.array([[1, 2], [3, 4]]), np.array([[3, 4], [1, 2]])) == 4
    assert unmatched(np.array([1.0, np.nan]), np.array([1.0, np.nan])) == 0


def test_floats_match_within_their_tolerance():
    expected = np.sort(np.random.default_rng(0).random((8, 256), "float32"))
    expected[:, -1] = np.inf
    actual = expected * np.float32(1 + 2e-7)
    actual[:, 0] = 2
    assert unmatched(np.sort(actual), expected, rtol=1e-4) == 8
