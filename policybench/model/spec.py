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

    @property
    def arms(self) -> dict[str, str]:
        """The policy that each arm launches with, by the arm's name."""
        return {**{name: name for name in self.policy}, CONTROL: self.baseline}

    @property
    def factors(self) -> list[list[tuple[Any, ...]]]:
        """The lists whose product gives the cells' points. The two grid axes form one list."""
        waves, grid = (self.axes[name] for name in GRID_AXES)
        factors: dict[str, list[tuple[Any, ...]]] = {
            name: [(value,) for value in own] for name, own in self.axes.items() if name != "grid"
        }
        factors["waves"] = [*((each, None) for each in waves), *((None, each) for each in grid)]
        return list(factors.values())

    @cached_property
    def cell_count(self) -> int:
        variants = sum(math.prod(map(len, own.values())) for own in self.params.values())
        return variants * math.prod(map(len, self.factors))

    def as_settings(self) -> dict[str, Any]:
        """Plain data from which `build_spec` makes this spec again."""
        axes = {a.name: [*map(a.spelled, self.axes[a.name])] for a in AXES if self.axes[a.name]}
        spelled = values.FreeParameter().spelled
        params = {
            k: {n: [*map(spelled, v)] for n, v in own.items()} for k, own in self.params.items()
        }
        settings = {**vars(self), **axes, "params": params}
        return json.loads(json.dumps({key: settings[key] for key in KEYS if key in settings}))


KEYS = (
    *("preset", "kernel", "params", "policy", "baseline", *(axis.name for axis in AXES)),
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
        if "replicates" in layer:  # alone, it is an exact count
            settings["extra_replicates"] = 0
        settings.update(layer)

    def listed(key: str, parse: Callable[..., Any], **limits: Any) -> tuple[Any, ...]:
        return values.axis(key, settings[key], partial(parse, **limits)) if key in settings else ()

    allowed = [*policies, UNSET]
    baseline = values.choice("baseline", settings["baseline"], allowed)
    policy = listed("policy", values.choice, allowed=allowed)
    kernel = listed("kernel", values.choice, allowed=kernels)
    given_params = [layer.get("params", {}) for layer in layers]
    narrowed_by = max((i for i, layer in enumerate(layers) if "kernel" in layer), default=0)
    rounds, max_rounds = _rounds([preset, *layers])
    spec = Spec(
        kernel=kernel,
        params=resolve_params(given_params, kernel, kernels, narrowed_by),
        policy=policy if baseline in policy else (baseline, *policy),
        baseline=baseline,
        axes={axis.name: listed(axis.name, axis.parse) for axis in AXES},
        replicates=values.integer("replicates", settings["replicates"], 1, 1000),
        extra_replicates=values.integer("extra_replicates", settings["extra_replicates"], 0, 1000),
        rounds=rounds,
        max_rounds=max_rounds,
        seed=parse_seed(settings.get("seed")),
        threshold=values.threshold("threshold", settings["threshold"]),
        timeout=values.number("timeout", settings["timeout"], 0.1, 86_400),
    )
    return _within_limits(spec)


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


def _within_limits(spec: Spec) -> Spec:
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
