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
from policybench.model import values
from policybench.model.axes import AXES
from policybench.model.metadata import Metadata
from policybench.model.presets import OWN_KERNEL, OWN_KERNEL_ROUNDS
from policybench.model.spec import KEYS, Spec, build_spec
from policybench.model.specfile import read_settings
from policybench.workloads.builtin import BUILT_IN
from policybench.workloads.function import (
    DECIDED_AXES,
    Callee,
    LiveTarget,
    define_target,
    is_measurable,
)
from policybench.workloads.source.definition import define_kernel
from policybench.workloads.user_code import CHECKING_KEYS, Checking
from policybench.workloads.workload import Workload

SpecSource = str | PathLike[str] | Mapping[str, Any] | None

BACKEND: Backend = CudaBackend()
SWEEP_WORKER_MODULE = "policybench.measuring.replicate"
"""What a worker imports ahead of its turn. A name, so the parent need not import SciPy yet."""
TUNING_KEYS = ("present", "tunable", "budget", "worst_case")
_FUNCTION_KEYS = (
    *("policy", "baseline", "rounds", "max_rounds", "seed", "threshold"),
    *(axis.name for axis in AXES if axis.name not in DECIDED_AXES),
)
log = logging.getLogger("policybench")


@dataclass(frozen=True)
class Request:
    spec: Spec
    workloads: Mapping[str, Workload]
    backend: Backend


def make_request(source: SpecSource, overrides: Mapping[str, Any]) -> Request:
    """The request of a sweep. The keys of `tune` are ignored, so that one spec serves both."""
    values.table("key", overrides, (*KEYS, "target"))
    layers, own = read_layers(source, overrides)
    layers = [{k: v for k, v in layer.items() if k not in TUNING_KEYS} for layer in layers]
    request = request_for(layers, own)
    given = {key for layer in layers for key in layer}
    if unused := given.intersection(*(each.decided_axes for each in request.workloads.values())):
        log.warning("Ignoring %s: the kernel sets that itself.", ", ".join(sorted(unused)))
    return request


def read_layers(
    source: SpecSource, overrides: Mapping[str, Any]
) -> tuple[list[dict[str, Any]], dict[str, Workload]]:
    """The settings of the spec and of the overrides, and the workloads that they define."""
    folder = Path()
    if isinstance(source, str | PathLike):
        path = values.path(source)
        source, folder = read_settings(path), path.parent
    elif not isinstance(source, Mapping | None):
        raise values.rejected("spec", source, "the path of a TOML file, or a dict")
    values.require_short_ranges([source, overrides])
    own: dict[str, Workload] = {}
    spec_layer = _with_kernel_names(source or {}, folder, own)
    return [spec_layer, _with_kernel_names(overrides, Path(), own)], own


def request_for(layers: list[dict[str, Any]], own: Mapping[str, Workload]) -> Request:
    """The request for layers of settings. A kernel in `own` hides a built-in one of its name."""
    if own and not any("preset" in layer for layer in layers):
        layers = [OWN_KERNEL, *layers]
    if own:
        layers = [OWN_KERNEL_ROUNDS, *layers]
    known = {**BUILT_IN, **own}
    parameters = {name: workload.parameters for name, workload in known.items()}
    spec = build_spec(layers, parameters, BACKEND.policies)
    return Request(spec, {name: known[name] for name in spec.kernel}, BACKEND)


def request_for_function(fn: Any, settings: Mapping[str, Any]) -> Request:
    """`settings` are the arguments of `measure`."""
    if not is_measurable(fn):
        raise values.rejected("fn", fn, "a function, such as lambda: model(x), or a graph")
    rest = dict(settings)
    kind = type(fn).__name__ if callable(fn) else "graph"
    target = LiveTarget(
        name=(rest.pop("name", None) or getattr(fn, "__name__", kind)).replace(",", " "),
        live=Callee(fn, rest.pop("outputs", ()), rest.pop("stream", None)),
        checking=Checking.parse("measure", {k: rest.pop(k) for k in CHECKING_KEYS if k in rest}),
        independent_blocks=values.flag("independent_blocks", rest.pop("independent_blocks", False)),
    )
    layer = {**values.table("key", rest, _FUNCTION_KEYS), "kernel": target.name, "replicates": 1}
    return request_for([layer], {target.name: target})


def stored_request(meta: Metadata, kernel: object = None) -> Request:
    """The request that a run was started with. `kernel` stands in for those defined in Python."""
    own: dict[str, Workload] = {}
    _with_kernel_names({"kernel": kernel}, Path(), own)
    for name, record in meta.kernels.items():
        if name in own:
            continue
        if (value := record.spec_value(name)) is None:
            raise UsageError(
                f"{name} was defined in Python. Resume from there, and give it again: "
                "policybench.sweep(resume=..., kernel=...)."
            )
        _with_kernel_names({record.spec_key: value}, Path(), own)
    return request_for([meta.spec], own)


def _with_kernel_names(
    given: Mapping[str, Any], folder: Path, own: dict[str, Workload]
) -> dict[str, Any]:
    """The settings with each kernel that they define added to `own`, and replaced by its name."""
    layer = values.table("key", given, (*KEYS, "target", *TUNING_KEYS))
    kernels = layer.get("kernel", [])
    entries = list(kernels) if isinstance(kernels, list | tuple) else [kernels]
    defined: list[Workload] = [define_kernel(e, folder) for e in entries if isinstance(e, Mapping)]
    if "target" in layer:
        defined.append(define_target(layer.pop("target"), folder))
    names = [workload.name for workload in defined]
    if len(set(map(values.normal, names))) < len(names):
        raise UsageError(f"kernel: two of {', '.join(names)} share a name. Give each its own name.")
    if commas := [name for name in names if values.listed("name", name, lambda _, v: v) != [name]]:
        raise values.rejected("kernel.name", commas[0], "a name without commas or ranges")
    own.update(zip(names, defined, strict=True))
    if defined:
        layer["kernel"] = [*(e for e in entries if not isinstance(e, Mapping)), *names]
    return layer
