"""What can be known of GPUs after Hopper without one."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from policybench.gpu.backend import CudaBackend
from policybench.measuring.job import make_job
from policybench.measuring.request import make_request
from policybench.workloads.builtin import BUILT_IN
from policybench.workloads.cuda_source import Source
from policybench.workloads.workload import Unlaunchable
from tests.drive import ROOT
from tests.scripted import CARDS

ONE = {"cluster_size": 2, "blocks_per_sm": 2, "waves": 1}


@pytest.mark.parametrize("capability", [(9, 0), (10, 0), (12, 0)])
def test_every_kernel_compiles_and_one_that_would_mislead_is_skipped_or_labelled(
    compiler, capability
):
    job = make_job(make_request(ONE, {}), replace(CARDS[0], compute_capability=capability))
    skipped, labelled = set(), set()
    for cell in job.cells:
        timed, traced = job.binaries(cell)
        assert traced.parameter_bytes == (*timed.parameter_bytes, 8)
        try:
            job.stage(Mock(), cell)
        except Unlaunchable:
            skipped.add(cell.kernel)
        labelled |= {cell.kernel for _ in BUILT_IN[cell.kernel].build_warnings(timed)}
    assert len(job.cells) == len(BUILT_IN)
    if capability == (12, 0):
        assert skipped == {"multicast", "unicast"} and {"gemv", "rmsnorm"} <= labelled
    else:
        assert not skipped and not labelled


@pytest.mark.parametrize("capability", [(10, 0), (12, 0)])
def test_the_harnesss_own_kernels_compile(compiler, capability):
    paths = sorted((ROOT / "policybench/gpu").rglob("*.cu"))
    entries = {"survey": "linger", "memory": "digest_chunks"}
    for path in paths:
        source = Source(path, entries.get(path.stem, path.stem))
        assert CudaBackend().compile(source, capability).parameter_bytes
    assert len(paths) >= 4


@pytest.mark.parametrize(
    ("l2_mib", "given", "expected"),
    [
        (50, {}, ["mib=128", "rows=2048 row_kib=48"]),
        (60, {}, ["mib=128", "rows=2048 row_kib=48"]),
        (126, {}, ["mib=256", "rows=4096 row_kib=48"]),
        (126, {"mib": 128, "row_kib": 4}, ["mib=128", "rows=2048 row_kib=4"]),
    ],
)
def test_read_and_gemv_exceed_the_l2_unless_sizes_are_given(script, l2_mib, given, expected):
    script()
    request = make_request(ONE, {"kernel": ["read", "gemv"], "params": given})
    job = make_job(request, replace(CARDS[0], l2_bytes=l2_mib << 20))
    assert [cell.row()["params"] for cell in job.cells] == expected
    assert f"mib={job.spec.as_settings()['params']['read']['mib'][0]}" == expected[0]
