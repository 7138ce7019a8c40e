from contextlib import closing

import numpy as np
import pytest

from policybench.gpu.backend import CudaBackend
from policybench.model.cells import expand
from policybench.model.spec import build_spec
from policybench.workloads.builtin import BUILT_IN
from policybench.workloads.builtin.form import BuiltIn
from policybench.workloads.cuda_source import Source
from policybench.workloads.workload import Binding
from tests.drive import ROOT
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
    workloads = BUILT_IN | BUGGY | {"linger": LINGER}
    parameters = {name: workload.parameters for name, workload in workloads.items()}

    def stage(kernel, **settings):
        one = {"kernel": kernel, "cluster_size": 4, "blocks_per_sm": 2, "waves": 1}
        (cell,) = expand(build_spec([one, settings], parameters, BACKEND.policies))
        sources = workloads[kernel].sources(cell)
        binaries = [BACKEND.compile(source, gpu.compute_capability) for source in sources]
        return workloads[kernel].stage(device, cell, binaries, POLICIES)

    return stage


def lingering(params, geometry, inputs):
    """Blocks that wait. Those that compute can keep a later block from its first instruction."""
    return Binding((np.uint32(50_000),), ())


LINGER = BuiltIn("linger", Source(ROOT / "policybench/gpu/timing/survey.cu", "linger"), lingering)
