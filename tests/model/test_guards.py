"""What a run's record of a workload says may be resumed, compared or changed."""

from dataclasses import replace

import pytest

from policybench.model.launches import Launch
from policybench.model.records import BuiltInRecord, CallerRecord, SourceRecord

GEMM = Launch("gemm", "gemm", 1, (4, 1, 1), 264, 256, 0, 32, 2, "SPREAD", params="tile=64")


def source(**fields):
    return SourceRecord("abc", None, definition=None, **fields)


def test_a_changed_header_is_other_code():
    then, now = (source(compilers=("nvrtc",), other_headers=(digest,)) for digest in "12")
    assert then.is_same_code(then) and not then.is_same_code(now)
    assert then.environment("k") != now.environment("k")
    assert source().is_same_code(now)  # it did not list its headers


@pytest.mark.parametrize(
    ("changes", "takes_policy"),
    [
        ({}, True),
        ({"cluster": None}, False),
        ({"left_alone": "it is a collective"}, False),
        ({"params": "tile=32"}, False),
    ],
)
def test_a_variant_takes_a_policy_only_for_a_cluster_launch_of_its_own(changes, takes_policy):
    record = CallerRecord(None, None, launches=(replace(GEMM, **changes),))
    assert record.takes_policy("tile=64 node=all") == takes_policy


def test_all_of_a_functions_kernels_together_have_no_policy_in_force():
    record = CallerRecord(None, None, launches=(GEMM,))
    assert record.policy_in_force("tile=64 node=gemm", "DEFAULT") == "SPREAD"
    assert record.policy_in_force("tile=64 node=all", "DEFAULT") is None


def test_only_a_built_in_kernel_is_tuned_by_its_declared_work():
    assert (BuiltInRecord("abc", None).work_to_rank_by(8), source().work_to_rank_by(8)) == (8, 1)
