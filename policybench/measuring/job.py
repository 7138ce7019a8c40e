"""From a request to a job on one GPU: choose the GPU, list the cells and compile the kernels."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from policybench.errors import NoGpuError, PolicybenchError
from policybench.gpu.interface import Backend, CellFailure, Device, Trial
from policybench.measuring.planning import Compiled, compile_all, plan, with_declared_shapes
from policybench.measuring.request import Request
from policybench.measuring.stopping import half_width_in_errors
from policybench.model import values
from policybench.model.cells import Cell, Params, variants
from policybench.model.launches import Launch
from policybench.model.metadata import GpuInfo
from policybench.model.params import Defaults
from policybench.model.spec import Spec
from policybench.workers.standby import call_in_worker
from policybench.workloads.cuda_source import Binary
from policybench.workloads.workload import Finder, Unlaunchable, Workload

log = logging.getLogger("policybench")


@dataclass(frozen=True)
class Job:
    """A sweep on one GPU, with its kernels compiled once for all workers."""

    spec: Spec
    cells: Sequence[Cell]
    gpu: GpuInfo
    workloads: Mapping[str, Workload]
    compiled: Compiled
    half_width_in_errors: float
    """Worked out in the parent, so that a worker need not import SciPy."""

    def binaries(self, cell: Cell) -> list[Binary]:
        """The timed build, and any traced one. Raises `CellFailure` if there is no timed one."""
        if cell.impossible:
            raise Unlaunchable(cell.impossible)
        built = [self.compiled.get(source) for source in self.workloads[cell.kernel].sources(cell)]
        if built and isinstance(built[0], str):
            raise CellFailure("compile", built[0])
        return [each for each in built if isinstance(each, Binary)]

    def stage(
        self, device: Device, cell: Cell, traced: bool = False, policies: Sequence[str] = ()
    ) -> Trial:
        binaries = self.binaries(cell)[: None if traced else 1]
        return self.workloads[cell.kernel].stage(
            device, cell, binaries, policies or self.spec.policy
        )


J = TypeVar("J", bound=Job)
R = TypeVar("R", bound=Request)


def make_job(request: Request, gpu: GpuInfo, find: Finder | None = None) -> Job:
    """`find` lists what a function launches. By default it runs in a worker."""
    request = with_declared_shapes(sized_for(gpu, request), gpu.compute_capability)
    find = find or partial(_find_in_workers, request.backend, gpu)
    spec = request.spec
    workloads = {
        name: workload.with_launches(find, [p for kernel, p in variants(spec) if kernel == name])
        for name, workload in request.workloads.items()
    }
    if any(workload.needs_exact_rounds for workload in workloads.values()):
        spec = replace(spec, max_rounds=spec.rounds, extra_replicates=0)
    request = replace(request, workloads=workloads)
    capability = gpu.compute_capability
    cells, compiled = plan(request, capability)
    job = Job(spec, cells, gpu, workloads, compiled, half_width_in_errors(spec.replicates))
    return with_traced_builds(job, request.backend)


def sized_for(gpu: GpuInfo, request: R) -> R:
    """The request with defaults that suit the GPU, for each kernel with no parameter set."""
    params = dict(request.spec.params)
    for name, settings in params.items():
        if all(isinstance(each, Defaults) for each in settings.values()):
            sizes = request.workloads[name].sizes_for(gpu)
            params[name] = settings | {key: (value,) for key, value in sizes.items()}
    return replace(request, spec=replace(request.spec, params=params))


def with_builds_of(cells: Sequence[Cell], job: J, backend: Backend) -> J:
    """The job, with any timed builds of those cells that it lacks."""
    cells = [cell for cell in cells if not cell.impossible]
    sources = {s: None for cell in cells for s in job.workloads[cell.kernel].timed_sources(cell)}
    missing = [source for source in sources if source not in job.compiled]
    return replace(
        job, compiled={**job.compiled, **compile_all(backend, missing, job.gpu.compute_capability)}
    )


def with_traced_builds(job: J, backend: Backend) -> J:
    """The job with its traced builds. A kernel whose traced build fails is still timed."""
    by_cell = (job.workloads[c.kernel].sources(c) for c in job.cells if not c.impossible)
    wanted = {
        builds[1]: None
        for builds in by_cell
        if builds[1:] and not isinstance(job.compiled[builds[0]], str)
    }
    traced = compile_all(backend, list(wanted), job.gpu.compute_capability)
    return replace(job, compiled={**job.compiled, **traced})


def select_gpus(gpus: Sequence[GpuInfo], wanted: object) -> list[GpuInfo]:
    """`wanted` is None for the first usable card, "all", or indexes and UUIDs."""
    if wanted is None:
        chosen = [gpu for gpu in gpus if gpu.has_clusters][:1] or list(gpus)
    else:
        matches = values.axis("device", wanted, lambda key, word: _matching(gpus, word))
        chosen = list(dict.fromkeys(gpu for match in matches for gpu in match))
    for gpu in chosen:
        if not gpu.has_clusters:
            message = "Skipping GPU %d, %s: its compute capability is %d.%d, and clusters need 9.0."
            log.warning(message, gpu.index, gpu.name, *gpu.compute_capability)
    usable = [gpu for gpu in chosen if gpu.has_clusters]
    if usable:
        return usable
    raise NoGpuError("None of the chosen GPUs has compute capability 9.0 or later. See --device.")


def _matching(gpus: Sequence[GpuInfo], wanted: object) -> tuple[GpuInfo, ...]:
    word = str(wanted).lower()
    if word == "all":
        return tuple(gpus)
    prefix = word.removeprefix("gpu-").removeprefix("mig-")
    by_index = [gpu for gpu in gpus if str(gpu.index) == word]
    # A short number is a mistaken index, not the start of a UUID.
    by_uuid = [gpu for gpu in gpus if len(prefix) >= 4 and gpu.uuid.startswith(prefix)]
    found = by_index or by_uuid
    if len(found) == 1:
        return tuple(found)
    listed = ", ".join(f"{gpu.index} ({gpu.name}, GPU-{gpu.uuid})" for gpu in gpus)
    raise values.rejected("device", wanted, f"all, or an index or UUID from: {listed}")


def _find_in_workers(
    backend: Backend, gpu: GpuInfo, target: Any, wanted: Sequence[Params]
) -> dict[Params, list[Launch]]:
    """What each variant launches. One that cannot be captured is left out, and fails later."""
    try:
        return call_in_worker(backend, partial(_launches, gpu, target, wanted))
    except PolicybenchError:
        if len(wanted) == 1:
            return {}
    singly = (_find_in_workers(backend, gpu, target, [params]) for params in wanted)
    return {params: launches for found in singly for params, launches in found.items()}


def _launches(
    gpu: GpuInfo, target: Any, wanted: Sequence[Params], backend: Backend
) -> dict[Params, list[Launch]]:
    device = backend.open(gpu, (0,))
    return {params: device.launches(target, params) for params in wanted}
