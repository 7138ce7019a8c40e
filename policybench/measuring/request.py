"""What was asked for: a spec, and the workloads and backend to carry it out with."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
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
from policybench.model.sizes import WEIGHT, size_rows
from policybench.model.spec import KEYS, Spec, build_spec, within_limits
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
from policybench.workloads.user_code import CHECKING_KEYS, WORK_KEYS, Checking, Work
from policybench.workloads.workload import Workload

SpecSource = str | PathLike[str] | Mapping[str, Any] | None

BACKEND: Backend = CudaBackend()
SWEEP_WORKER_MODULE = "policybench.measuring.replicate"
"""What a worker imports ahead of its turn. A name, so the parent need not import SciPy yet."""
TUNING_KEYS = ("present", "tunable", "budget", "worst_case", "most_leaves")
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
    return sweep_request(*read_layers(source, overrides))


def sweep_request(layers: list[dict[str, Any]], defined: Mapping[str, Workload]) -> Request:
    layers = [{k: v for k, v in layer.items() if k not in TUNING_KEYS} for layer in layers]
    request = request_for(layers, defined)
    request = replace(request, spec=within_limits(request.spec))
    given = {key for layer in layers for key in layer}
    unused = given.intersection(*(each.decided_axes for each in request.workloads.values()))
    if unused:
        log.warning("Ignoring %s: the kernel sets that itself.", ", ".join(sorted(unused)))
    return request


def read_layers(
    source: SpecSource, overrides: Mapping[str, Any], cwd: Path = Path(), folder: Path | None = None
) -> tuple[list[dict[str, Any]], dict[str, Workload]]:
    """The settings of the spec and of the overrides, and the workloads that they define."""
    folder = folder or cwd
    if isinstance(source, str | PathLike):
        path = values.path(source)
        source = read_settings(path)
        folder = path.parent
    elif not isinstance(source, Mapping | None):
        raise values.rejected("spec", source, "the path of a TOML file, or a dict")
    values.require_short_ranges([source, overrides])
    defined: dict[str, Workload] = {}
    spec_layer = _with_kernel_names(source or {}, folder, defined)
    layers = [spec_layer, _with_kernel_names(overrides, cwd, defined)]
    if defined:
        _require_sizes_are_used(layers, {**BUILT_IN, **defined})
    return layers, defined


def _size_names(layers: list[dict[str, Any]]) -> list[str]:
    sizes: Any = next((layer["sizes"] for layer in reversed(layers) if "sizes" in layer), [{}])
    return [name for name in sizes[0] if name != WEIGHT]


def _require_sizes_are_used(layers: list[dict[str, Any]], known: Mapping[str, Workload]) -> None:
    """A misspelt column would be crossed with the parameter that it was meant to set."""
    settings = [value for layer in layers for key, value in layer.items() if key != "sizes"]
    words = set(re.findall(r"\w+", repr(settings)))
    for name, workload in known.items():
        if workload is not BUILT_IN.get(name) or name in words:
            words |= workload.words
    for name in _size_names(layers):
        if values.normal(name) not in map(values.normal, words):
            raise UsageError(
                f"sizes: the spec does not use {name}. Give that column a parameter's name, "
                f"call it {WEIGHT}, or remove it."
            )


def request_for(layers: list[dict[str, Any]], defined: Mapping[str, Workload]) -> Request:
    """The request for layers of settings. A `defined` kernel hides a built-in one of its name."""
    if defined and not any("preset" in layer for layer in layers):
        layers = [OWN_KERNEL, *layers]
    if defined:
        layers = [OWN_KERNEL_ROUNDS, *layers]
    names = _size_names(layers)
    known = {**BUILT_IN, **{name: each.with_parameters(names) for name, each in defined.items()}}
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
        work=Work.parse("measure", {k: rest.pop(k) for k in WORK_KEYS if k in rest}),
        checking=Checking.parse("measure", {k: rest.pop(k) for k in CHECKING_KEYS if k in rest}),
        independent_blocks=values.flag("independent_blocks", rest.pop("independent_blocks", False)),
    )
    layer = {**values.table("key", rest, _FUNCTION_KEYS), "kernel": target.name, "replicates": 1}
    return request_for([layer], {target.name: target})


def stored_request(meta: Metadata, kernel: object = None) -> Request:
    """The request that a run was started with. `kernel` stands in for those defined in Python."""
    defined: dict[str, Workload] = {}
    _with_kernel_names({"kernel": kernel}, Path(), defined)
    for name, record in meta.kernels.items():
        if name in defined:
            continue
        value = record.spec_value(name)
        if value is None:
            raise UsageError(
                f"{name} was defined in Python. Resume from there, and give it again: "
                "policybench.sweep(resume=..., kernel=...)."
            )
        _with_kernel_names({record.spec_key: value}, Path(), defined)
    return request_for([meta.spec], defined)


def _without_spec_keys(table: Any, layer: dict[str, Any]) -> Any:
    """`sizes` and `where` may stand beside a kernel's `params`. They are moved into the layer."""
    if not isinstance(table, Mapping):
        return table
    rest = dict(table)
    for key in [key for key in table if values.normal(key) in ("sizes", "where")]:
        if values.normal(key) in layer:
            raise UsageError(f"{key}: it is given twice. Give it once, for all the kernels.")
        layer[values.normal(key)] = rest.pop(key)
    return rest


def _with_kernel_names(
    given: Mapping[str, Any], folder: Path, workloads: dict[str, Workload]
) -> dict[str, Any]:
    """The settings with each kernel that they define in `workloads`, and replaced by its name."""
    layer = values.table("key", given, (*KEYS, "target", *TUNING_KEYS))
    kernels = layer.get("kernel", [])
    entries = list(kernels) if isinstance(kernels, list | tuple) else [kernels]
    tables = [_without_spec_keys(each, layer) for each in entries if isinstance(each, Mapping)]
    defined: list[Workload] = [define_kernel(table, folder) for table in tables]
    if "target" in layer:
        defined.append(define_target(_without_spec_keys(layer.pop("target"), layer), folder))
    if "sizes" in layer:
        layer["sizes"] = size_rows(layer["sizes"], folder)
    names = [workload.name for workload in defined]
    if len(set(map(values.normal, names))) < len(names):
        raise UsageError(f"kernel: two of {', '.join(names)} share a name. Give each its own name.")
    commas = [name for name in names if values.listed("name", name, lambda _, v: v) != [name]]
    if commas:
        raise values.rejected("kernel.name", commas[0], "a name without commas or ranges")
    workloads.update(zip(names, defined, strict=True))
    if defined:
        layer["kernel"] = [*(e for e in entries if not isinstance(e, Mapping)), *names]
    return layer
