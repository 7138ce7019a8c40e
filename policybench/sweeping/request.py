"""What was asked for: a spec, and the workloads and backend to carry it out with."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.gpu.backend import CudaBackend
from policybench.gpu.interface import Backend
from policybench.kernels import BUILT_IN
from policybench.kernels.own.definition import define_kernel
from policybench.kernels.own.kernel import OwnKernel
from policybench.kernels.own.target import Target, define_target
from policybench.kernels.workload import Workload
from policybench.plan import values
from policybench.plan.presets import OWN_KERNEL, OWN_KERNEL_ROUNDS
from policybench.plan.spec import KEYS, Spec, build_spec
from policybench.plan.specfile import read_settings

SpecSource = str | PathLike[str] | Mapping[str, Any] | None

BACKEND: Backend = CudaBackend()
log = logging.getLogger("policybench")


@dataclass(frozen=True)
class Request:
    spec: Spec
    workloads: Mapping[str, Workload]
    backend: Backend


def make_request(source: SpecSource, overrides: Mapping[str, Any]) -> Request:
    folder = Path()
    if isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        source, folder = read_settings(path), path.parent
    elif not isinstance(source, Mapping | None):
        raise values.rejected("spec", source, "the path of a TOML file, or a dict")
    own: dict[str, Workload] = {}
    layers = [_with_names(source or {}, folder, own), _with_names(overrides, Path(), own)]
    request = request_for(layers, own)
    given = {key for layer in layers for key in layer}
    if unused := given.intersection(*map(_decided_by, request.workloads.values())):
        log.warning("Ignoring %s: the kernel sets that itself.", ", ".join(sorted(unused)))
    return request


def request_for(layers: list[dict[str, Any]], own: Mapping[str, Workload]) -> Request:
    """The layers name their kernels. One of `own` hides a built-in kernel of the same name."""
    if own and not any("preset" in layer for layer in layers):
        layers = [OWN_KERNEL, *layers]
    if own:
        layers = [OWN_KERNEL_ROUNDS, *layers]
    known = {**BUILT_IN, **own}
    parameters = {name: workload.parameters for name, workload in known.items()}
    spec = build_spec(layers, parameters, BACKEND.policies)
    return Request(spec, {name: known[name] for name in spec.kernel}, BACKEND)


def stored_request(meta: Mapping[str, Any], kernel: object = None) -> Request:
    """The request that a run was started with. `kernel` stands in for those defined in Python."""
    own: dict[str, Workload] = {}
    _with_names({"kernel": kernel}, Path(), own)
    for name, about in meta["kernels"].items():
        if name in own:
            continue
        if about.get("definition"):
            own[name] = define_kernel(about["definition"], Path())
        elif about.get("target"):
            own[name] = define_target(about["target"], Path())
        elif "definition" in about:
            raise UsageError(
                f"{name} was defined in Python. Resume from there, and give it again: "
                "policybench.sweep(resume=..., kernel=...)."
            )
    return request_for([meta["spec"]], own)


def _decided_by(workload: Workload) -> set[str]:
    if isinstance(workload, Target):
        return {"cluster_size", "blocks_per_sm", "block_size", "waves", "grid", "launch"}
    return (
        {"waves", "grid"} if isinstance(workload, OwnKernel) and "grid" in workload.sizes else set()
    )


def _with_names(given: Mapping[str, Any], folder: Path, own: dict[str, Workload]) -> dict[str, Any]:
    """The settings with each kernel that they define added to `own`, and replaced by its name."""
    layer = values.table("key", given, (*KEYS, "target"))
    kernels = layer.get("kernel", [])
    entries = list(kernels) if isinstance(kernels, list | tuple) else [kernels]
    defined: list[Workload] = [define_kernel(e, folder) for e in entries if isinstance(e, Mapping)]
    if "target" in layer:
        defined.append(define_target(layer.pop("target"), folder))
    names = [workload.name for workload in defined]
    if len(set(map(values.normal, names))) < len(names):
        raise UsageError(f"kernel: two of {', '.join(names)} share a name. Give each its own name.")
    if commas := [name for name in names if values.listed("name", name, lambda _, v: v) != [name]]:
        raise values.rejected("kernel.name", commas[0], "a name that does not read as a list")
    own.update(zip(names, defined, strict=True))
    if defined:
        layer["kernel"] = [*(e for e in entries if not isinstance(e, Mapping)), *names]
    return layer
