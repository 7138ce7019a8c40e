"""The spec: what to measure, merged from a preset, a file and flags, and validated."""

import json
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.axes import AXES, GRID_AXES
from policybench.model.params import KernelParameters, ParamValues, resolve_params
from policybench.model.policies import CONTROL, UNSET
from policybench.model.presets import PRESETS
from policybench.model.sizes import WEIGHT

MAX_CELLS = 100_000
MAX_SAMPLES = 100_000_000
_MAX_ROUNDS = 100_000
_MAX_SEED = 2**53 - 1  # the largest integer that every JSON reader keeps exact


@dataclass(frozen=True)
class Spec:
    """Each field and axis is a flag, a key of a TOML spec and an argument of `sweep`."""

    kernel: tuple[str, ...]
    params: ParamValues
    policy: tuple[str, ...]
    baseline: str
    axes: Mapping[str, tuple[Any, ...]]
    """The values of each of `AXES`."""
    replicates: int
    extra_replicates: int
    rounds: int
    max_rounds: int
    seed: int
    threshold: float
    timeout: float
    sizes: tuple[Mapping[str, Any], ...] = ()
    """Each has some parameters, and perhaps a `WEIGHT`. They are crossed with `params`."""
    where: str = ""

    @property
    def arms(self) -> dict[str, str]:
        """The policy that each arm launches with, by the arm's name."""
        return {**{name: name for name in self.policy}, CONTROL: self.baseline}

    @property
    def factors(self) -> list[list[tuple[Any, ...]]]:
        """The lists whose product gives the cells' points. The two grid axes form one list."""
        waves, grid = (self.axes[name] for name in GRID_AXES)
        factors: dict[str, list[tuple[Any, ...]]] = {
            name: [(value,) for value in listed_values]
            for name, listed_values in self.axes.items()
            if name != "grid"
        }
        factors["waves"] = [*((each, None) for each in waves), *((None, each) for each in grid)]
        return list(factors.values())

    @cached_property
    def cell_count(self) -> int:
        variants = sum(
            math.prod(len(each) or 1 for each in settings.values()) * len(self.sizes_of(kernel))
            for kernel, settings in self.params.items()
        )
        return variants * math.prod(map(len, self.factors))

    def sizes_of(self, kernel: str) -> dict[tuple[tuple[str, Any], ...], float]:
        """The weight of each size, in the parameters that this kernel has."""
        weights: dict[tuple[tuple[str, Any], ...], float] = {}
        for row in self.sizes or [{}]:
            size = tuple((name, row[name]) for name in self.params[kernel] if name in row)
            weights[size] = weights.get(size, 0) + row.get(WEIGHT, 1)
        return weights

    def as_settings(self) -> dict[str, Any]:
        """Plain data from which `build_spec` makes this spec again."""
        axes = {a.name: [*map(a.spelled, self.axes[a.name])] for a in AXES if self.axes[a.name]}
        spelled = values.FreeParameter().spelled
        params = {
            kernel: {name: values.spelled_values(each) for name, each in given.items() if each}
            for kernel, given in self.params.items()
        }
        sizes = [{name: spelled(value) for name, value in row.items()} for row in self.sizes]
        settings = {**vars(self), **axes, "params": params, "sizes": sizes}
        settings = {key: value for key, value in settings.items() if value not in ([], "")}
        return json.loads(json.dumps({key: settings[key] for key in KEYS if key in settings}))


KEYS = (
    *("preset", "kernel", "params", "sizes", "where", "policy", "baseline"),
    *(axis.name for axis in AXES),
    *("replicates", "extra_replicates", "rounds", "max_rounds", "seed", "threshold", "timeout"),
)


def build_spec(
    layers: Sequence[Mapping[str, Any]], kernels: KernelParameters, policies: Sequence[str]
) -> Spec:
    """Merge `layers` of settings over a preset. Later layers win; `None` sets nothing."""
    layers = [values.table("key", layer, KEYS) for layer in layers]
    presets = [layer["preset"] for layer in layers if "preset" in layer] or ["default"]
    preset = PRESETS[values.choice("preset", presets[-1], PRESETS)]
    settings: dict[str, Any] = {
        "kernel": list(kernels),
        "policy": policies,
        **preset,
    }
    for layer in layers:
        if not layer.keys().isdisjoint(GRID_AXES):
            settings = {k: v for k, v in settings.items() if k not in GRID_AXES}
        settings.update(layer)

    def listed(key: str, parse: Callable[..., Any], **limits: Any) -> tuple[Any, ...]:
        return values.axis(key, settings[key], partial(parse, **limits)) if key in settings else ()

    allowed = [*policies, UNSET]
    baseline = values.choice("baseline", settings["baseline"], allowed)
    policy = listed("policy", values.choice, allowed=allowed)
    kernel = listed("kernel", values.choice, allowed=kernels)
    given_params = [layer.get("params", {}) for layer in layers]
    rounds, max_rounds = _rounds([preset, *layers])
    parameters = {name: each for swept in kernel for name, each in kernels[swept].items()}
    sizes = _sizes(settings.get("sizes", ()), parameters)
    in_sizes = [name for name in parameters if sizes and name in sizes[0]]
    swept_from = _last_layer_with("kernel", layers)
    sizes_from = _last_layer_with("sizes", layers)
    params = resolve_params(given_params, kernel, kernels, swept_from, in_sizes, sizes_from)
    for of_kernel in params.values():
        for name in of_kernel.keys() & in_sizes:
            sizes = _narrowed(sizes, name, of_kernel[name])
            of_kernel[name] = ()
    if not isinstance(settings.get("where", ""), str):
        raise values.rejected("where", settings["where"], 'a condition, such as "n % 4 == 0"')
    return Spec(
        kernel=kernel,
        params=params,
        sizes=sizes,
        where=settings.get("where", ""),
        policy=policy if baseline in policy else (baseline, *policy),
        baseline=baseline,
        axes={
            axis.name: listed(axis.name, axis.parse_or_expression, names=parameters)
            for axis in AXES
        },
        replicates=values.integer("replicates", settings["replicates"], 1, 1000),
        extra_replicates=values.integer("extra_replicates", settings["extra_replicates"], 0, 1000),
        rounds=rounds,
        max_rounds=max_rounds,
        seed=parse_seed(settings.get("seed")),
        threshold=values.threshold("threshold", settings["threshold"]),
        timeout=values.number("timeout", settings["timeout"], 0.1, 86_400),
    )


def _last_layer_with(key: str, layers: Sequence[Mapping[str, Any]]) -> int:
    return max((depth for depth, layer in enumerate(layers) if key in layer), default=0)


def _narrowed(sizes: tuple[Any, ...], name: str, wanted: Sequence[Any]) -> tuple[Any, ...]:
    """A flag that sets a parameter of the spec's `sizes` picks from them."""
    kept = tuple(size for size in sizes if not wanted or size[name] in wanted)
    if not any(size.get(WEIGHT, 1) for size in kept):
        raise UsageError(f"params.{name}: none of the sizes has that value. Add it to them.")
    return kept


def _sizes(rows: Sequence[Mapping[str, Any]], parameters: Mapping[str, Any]) -> tuple[Any, ...]:
    sizes = []
    for row in rows:
        size = values.table("sizes", row, dict.fromkeys([*parameters, WEIGHT]))
        for name in size.keys() - {WEIGHT}:
            size[name] = parameters[name].parse(f"sizes.{name}", size[name])
        sizes.append(size)
    if sizes and not any(size.get(WEIGHT, 1) for size in sizes):
        raise UsageError("sizes: every weight is 0. Give some size a weight.")
    return tuple(sizes)


def parse_seed(given: object) -> int:
    return secrets.randbits(32) if given is None else values.integer("seed", given, 0, _MAX_SEED)


def _rounds(layers: Sequence[Mapping[str, Any]]) -> tuple[int, int]:
    """The fewest and most rounds. `rounds` alone is an exact count; `max_rounds` alone a cap."""
    least = most = 0
    for layer in layers:
        if "rounds" in layer:
            least = most = values.integer("rounds", layer["rounds"], 2, _MAX_ROUNDS)
        if "max_rounds" in layer:
            cap = values.integer("max_rounds", layer["max_rounds"], 2, _MAX_ROUNDS)
            least, most = (least, max(least, cap)) if "rounds" in layer else (min(least, cap), cap)
    return least, most


def within_limits(spec: Spec) -> Spec:
    """Refuse a spec that is too large even at its fewest rounds, and lower `max_rounds` to fit."""
    samples = (
        spec.cell_count * len(spec.arms) * (spec.replicates + spec.extra_replicates) * spec.rounds
    )
    for count, limit, what in (
        (spec.cell_count, MAX_CELLS, "cells"),
        (samples, MAX_SAMPLES, "samples (cells x arms x replicates x rounds)"),
    ):
        if count > limit:
            amount = f"{count:,}" if count < 10**18 else "countless"
            raise UsageError(
                f"The spec asks for {amount} {what}; the limit is {limit:,}. "
                "List fewer values, or split the sweep."
            )
    return replace(spec, max_rounds=min(spec.max_rounds, MAX_SAMPLES * spec.rounds // samples))
