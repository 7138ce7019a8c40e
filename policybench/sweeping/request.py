"""What was asked for: a spec, and the workloads and backend to carry it out with."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from policybench.engine.job import Job, compile_all
from policybench.gpu.backend import CudaBackend
from policybench.gpu.interface import Backend, GpuInfo
from policybench.kernels import BUILT_IN
from policybench.kernels.workload import Workload
from policybench.plan.cells import expand
from policybench.plan.spec import Spec, build_spec
from policybench.plan.specfile import read_settings
from policybench.plan.values import rejected

SpecSource = str | PathLike[str] | Mapping[str, Any] | None

BACKEND: Backend = CudaBackend()


@dataclass(frozen=True)
class Request:
    spec: Spec
    workloads: Mapping[str, Workload]
    backend: Backend


def make_request(source: SpecSource, overrides: Mapping[str, Any]) -> Request:
    if isinstance(source, str | PathLike):
        source = read_settings(Path(source).expanduser())
    elif not isinstance(source, Mapping | None):
        raise rejected("spec", source, "the path of a TOML file, or a dict")
    parameters = {name: workload.parameters for name, workload in BUILT_IN.items()}
    spec = build_spec([source or {}, overrides], parameters, BACKEND.policies)
    return Request(spec, {name: BUILT_IN[name] for name in spec.kernel}, BACKEND)


def make_job(request: Request, gpu: GpuInfo) -> Job:
    cells = expand(request.spec)
    compiled = compile_all(request.backend, request.workloads, cells, gpu.compute_capability)
    return Job(request.spec, cells, gpu, request.workloads, compiled)
