from contextlib import closing

import pytest

from policybench.gpu.backend import CudaBackend
from policybench.kernels import BUILT_IN
from policybench.plan.cells import expand
from policybench.plan.spec import build_spec
from tests.gpu.buggy import BUGGY

BACKEND = CudaBackend()
POLICIES = (*BACKEND.policies, "UNSET")


@pytest.fixture(scope="session")
def gpu():
    return next(gpu for gpu in BACKEND.gpus() if gpu.has_clusters)


@pytest.fixture(scope="module")
def device(gpu):
    with closing(BACKEND.open(gpu, (1, 0))) as device:
        yield device


@pytest.fixture
def stage(gpu, device):
    """Stage one cell in this process."""
    workloads = BUILT_IN | BUGGY
    parameters = {name: workload.parameters for name, workload in workloads.items()}

    def stage(kernel, **settings):
        one = {"kernel": kernel, "cluster_size": 4, "blocks_per_sm": 2, "waves": 1}
        (cell,) = expand(build_spec([one, settings], parameters, BACKEND.policies))
        sources = workloads[kernel].sources(cell)
        binaries = [BACKEND.compile(source, gpu.compute_capability) for source in sources]
        return device.stage(cell, workloads[kernel], binaries, POLICIES)

    return stage
