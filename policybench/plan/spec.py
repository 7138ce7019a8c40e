"""The spec: what to measure, merged from a preset, a file and flags, and validated."""

import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

from policybench.errors import UsageError
from policybench.plan import values
from policybench.plan.params import KernelParameters, ParamValues, resolve_params
from policybench.plan.presets import PRESETS
from policybench.plan.values import Shape

CONTROL = "CONTROL"
"""The name, in the `policy` column, of the arm that repeats the baseline."""
UNSET = "UNSET"
"""The policy that leaves the launch attribute out."""

MAX_CELLS = 100_000
MAX_SAMPLES = 100_000_000
_MAX_ROUNDS = 100_000
_MAX_SEED = 2**53 - 1  # the largest integer that every JSON reader keeps exact


@dataclass(frozen=True)
class Spec:
    """Each field is a flag, a key of a TOML spec and an argument of `policybench.sweep`."""

    kernel: tuple[str, ...]
    params: ParamValues
    policy: tuple[str, ...]
    baseline: str
    cluster_size: tuple[Shape, ...]
    blocks_per_sm: tuple[int | None, ...]
    block_size: tuple[int, ...]
    waves: tuple[float, ...]
    grid: tuple[int, ...]
    launch: tuple[str, ...]
    l2: tuple[str, ...]
    replicates: int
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
    def cell_count(self) -> int:
        variants = sum(math.prod(map(len, own.values())) for own in self.params.values())
        axes = (self.cluster_size, self.blocks_per_sm, self.block_size, self.launch, self.l2)
        return variants * math.prod(map(len, axes)) * (len(self.waves) + len(self.grid))

    def as_settings(self) -> dict[str, Any]:
        """Plain data from which `build_spec` makes this spec again."""
        settings = asdict(self)
        settings["cluster_size"] = [values.shape_name(shape) for shape in self.cluster_size]
        settings["blocks_per_sm"] = [count or "max" for count in self.blocks_per_sm]
        return {key: value for key, value in settings.items() if value != ()}


KEYS = ("preset", *(field.name for field in fields(Spec)))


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
        "seed": secrets.randbits(32),
        **preset,
    }
    for layer in layers:
        if "waves" in layer or "grid" in layer:  # two ways to give one axis
            settings = {k: v for k, v in settings.items() if k not in ("waves", "grid")}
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
        cluster_size=listed("cluster_size", values.cluster_shape),
        blocks_per_sm=listed("blocks_per_sm", _blocks_per_sm),
        block_size=listed("block_size", values.integer, low=1, high=1024),
        waves=listed("waves", values.number, low=0.001, high=1000),
        grid=listed("grid", values.integer, low=1, high=10_000_000),
        launch=listed("launch", values.choice, allowed=("stream", "graph")),
        l2=listed("l2", values.choice, allowed=("warm", "flushed")),
        replicates=values.integer("replicates", settings["replicates"], 1, 1000),
        rounds=rounds,
        max_rounds=max_rounds,
        seed=values.integer("seed", settings["seed"], 0, _MAX_SEED),
        threshold=values.threshold("threshold", settings["threshold"]),
        timeout=values.number("timeout", settings["timeout"], 0.1, 86_400),
    )
    return _within_limits(spec)


def _rounds(layers: Sequence[Mapping[str, Any]]) -> tuple[int, int]:
    """The least and the most. `rounds` alone is an exact count; `max_rounds` alone is a cap."""
    least = most = 0
    for layer in layers:
        if "rounds" in layer:
            least = most = values.integer("rounds", layer["rounds"], 2, _MAX_ROUNDS)
        if "max_rounds" in layer:
            cap = values.integer("max_rounds", layer["max_rounds"], 2, _MAX_ROUNDS)
            least, most = (least, max(least, cap)) if "rounds" in layer else (min(least, cap), cap)
    return least, most


def _blocks_per_sm(key: str, value: object) -> int | None:
    if values.normal(value) == "max":
        return None
    return values.integer(key, value, 1, 32, also=", or max for no cap")


def _within_limits(spec: Spec) -> Spec:
    """Refuses a spec that is too large at its least, and lowers `max_rounds` to what fits."""
    samples = spec.cell_count * len(spec.arms) * spec.replicates * spec.rounds
    for count, limit, what in (
        (spec.cell_count, MAX_CELLS, "cells"),
        (samples, MAX_SAMPLES, "samples (cells x arms x replicates x rounds)"),
    ):
        if count > limit:
            raise UsageError(
                f"The spec asks for {count:,} {what}; the limit is {limit:,}. "
                "List fewer values, or split the sweep."
            )
    return replace(spec, max_rounds=min(spec.max_rounds, MAX_SAMPLES * spec.rounds // samples))
