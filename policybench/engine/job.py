"""A sweep on one GPU, with its kernels compiled once for all workers."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from policybench.gpu.interface import Backend, Binary, CellFailure, GpuInfo
from policybench.kernels.workload import Workload
from policybench.plan.spec import Spec


@dataclass(frozen=True)
class Compiled:
    """By kernel name, its binary or else the compiler's complaint."""

    binaries: Mapping[str, Binary]
    errors: Mapping[str, str]


@dataclass(frozen=True)
class Job:
    spec: Spec
    gpu: GpuInfo
    workloads: Mapping[str, Workload]
    compiled: Compiled


def compile_all(
    backend: Backend, workloads: Mapping[str, Workload], compute_capability: tuple[int, int]
) -> Compiled:
    binaries, errors = {}, {}
    with ThreadPoolExecutor() as pool:
        futures = {
            name: pool.submit(backend.compile, workload.source, compute_capability)
            for name, workload in workloads.items()
        }
    for name, future in futures.items():
        try:
            binaries[name] = future.result()
        except CellFailure as failure:
            errors[name] = str(failure)
    return Compiled(binaries, errors)
