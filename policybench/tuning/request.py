"""What `tune` was asked for: a sweep's request with wider axes, and the settings of its own."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from policybench.errors import UsageError
from policybench.measuring.request import TUNING_KEYS, Request, SpecSource, read_layers, request_for
from policybench.model import arithmetic, values
from policybench.model.axes import AXES, GRID_AXES
from policybench.model.cells import Params
from policybench.model.policies import UNSET
from policybench.model.presets import OWN_KERNEL_ROUNDS, TUNED
from policybench.model.settings_text import settings_text
from policybench.model.spec import MAX_CELLS, Spec, within_limits
from policybench.tuning.heuristics.expressions import with_outcomes
from policybench.tuning.heuristics.tree import FEWEST_SIZES, MOST_LEAVES, worked_out
from policybench.tuning.kind import Tuning
from policybench.workloads.workload import Workload

CHOICE_AXES = {axis.name: axis for axis in AXES if axis.role == "choice"}
_LONGEST_BUDGET_S = 30 * 86_400
_ROUNDS_AT_EACH_SIZE = 16
TUNE_WORKER_MODULE = "policybench.tuning.search"


@dataclass(frozen=True)
class TuningRequest(Request):
    tuning: Tuning
    began_s: float = field(default_factory=time.monotonic)


def tuning_request(source: SpecSource, overrides: Mapping[str, Any]) -> TuningRequest:
    layers, defined = read_layers(source, overrides)
    given = {key: layer.pop(key) for layer in layers for key in TUNING_KEYS if key in layer}
    if not any("kernel" in layer for layer in layers):
        raise UsageError("Name what to tune: a spec with a [kernel], or --kernel, or --target.")
    defaults = {**OWN_KERNEL_ROUNDS, **({} if any("preset" in each for each in layers) else TUNED)}
    request = request_for([defaults, *layers], defined)
    workloads = _for_tuning(request.workloads, values.plain(given.get("tunable")))
    baseline, *others = {workload.own_baseline for workload in workloads.values()}
    if baseline and not others:
        request = request_for([{**defaults, "baseline": baseline}, *layers], defined)

    spec = replace(request.spec, extra_replicates=0)  # every finalist is in every process
    worst_case = values.flag("worst_case", given.get("worst_case", False))
    samples_sizes = not worst_case and all(
        _size_count(spec, workload) >= FEWEST_SIZES and not workload.is_captured
        for workload in workloads.values()
    )
    if not samples_sizes:
        spec = within_limits(spec)
    else:
        if not any("rounds" in layer for layer in layers):
            spec = replace(spec, rounds=_ROUNDS_AT_EACH_SIZE, max_rounds=_ROUNDS_AT_EACH_SIZE)
        if not any("l2" in layer for layer in layers):
            # Launches that tie with a warm L2 can be 15% apart in a program whose data is cold.
            spec = replace(spec, axes={**spec.axes, "l2": ("warm", "flushed")})
    asked = given.get("present")
    if isinstance(asked, list | tuple) and asked:
        present: Any = [_present(each or 0, workloads, request, of_several=True) for each in asked]
    else:
        present = _present(asked, workloads, request)
    budget = given.get("budget")
    tuning = Tuning(
        present,
        budget_s=None if budget is None else values.number("budget", budget, 1, _LONGEST_BUDGET_S),
        worst_case=worst_case,
        most_leaves=values.integer("most_leaves", given.get("most_leaves", MOST_LEAVES), 1, 64),
        samples_sizes=samples_sizes,
    )
    named = " ".join(each["policy"] for each in tuning.present_launches)
    policies = [*spec.policy, *(p for p in (*request.backend.policies, UNSET) if p in named)]
    spec = replace(spec, policy=tuple(dict.fromkeys(policies)))
    return TuningRequest(spec, workloads, request.backend, tuning)


def _size_count(spec: Spec, workload: Workload) -> int:
    listed = spec.params[workload.name].items()
    in_sizes = [name for name, each in listed if not each and name in workload.tunable]
    if in_sizes:
        raise UsageError(f"sizes: {in_sizes[0]} is tunable, and so is no size. Put it in params.")
    launches = math.prod(len(each) for name, each in listed if name in workload.tunable)
    if launches * math.prod(map(len, spec.factors)) > MAX_CELLS:
        raise UsageError(f"The spec has over {MAX_CELLS:,} launches for a size. List fewer values.")
    others = (len(each) or 1 for name, each in listed if name not in workload.tunable)
    return len(spec.sizes_of(workload.name)) * math.prod(others)


def present_at(tuning: Tuning, size: Params) -> dict[str, Any] | None:
    """The present launch for one problem size, with its expressions worked out."""
    known = dict(size)
    matching = [
        given
        for given in tuning.present_launches
        if all(str(given[name]) == str(known[name]) for name in known.keys() & given.keys())
    ]
    if len(matching) > 1 or (tuning.present and not matching):
        count = "two launches are" if matching else "no launch is"
        raise UsageError(f"present: {count} for {settings_text(size)}. Give it just one.")
    return worked_out(matching[0], known) if matching else None


def _for_tuning(workloads: Mapping[str, Workload], tunable: object) -> dict[str, Workload]:
    known = [*dict.fromkeys(name for each in workloads.values() for name in each.parameters)]
    names = (
        values.axis("tunable", tunable, lambda k, v: values.choice(k, v, known)) if tunable else ()
    )
    return {
        kernel: workload.for_tuning([name for name in names if name in workload.parameters])
        for kernel, workload in workloads.items()
    }


def _policy(given: Any, sizes: list[str], request: Request) -> str:
    """A policy's name, or a choice between such names by the size."""

    def name(policy: object) -> str:
        return values.choice("present.policy", policy, [*request.backend.policies, UNSET])

    if arithmetic.is_expression(given, sizes):
        return with_outcomes(given, lambda policy: repr(name(policy)))
    return name(given)


def _present(
    given: object, workloads: Mapping[str, Workload], request: Request, of_several: bool = False
) -> dict[str, Any] | None:
    """The present launch as plain data. For a function, the default is its factory's defaults."""
    parameters = {
        name: each.parameters[name] for each in workloads.values() for name in each.tunable
    }
    by_default = {
        name: value
        for each in workloads.values()
        for name, value in (each.present_values() or {}).items()
        if name in each.tunable
    }
    if given is None:
        are_known = all(each.present_values() is not None for each in workloads.values())
        if not are_known or len(by_default) < len(parameters):
            return None
    if not isinstance(given, Mapping | None):
        raise values.rejected("present", given, "a table such as {cluster_size = 4, waves = 1}")
    if of_several:  # then it says which problem it is for
        parameters = {n: p for each in workloads.values() for n, p in each.parameters.items()}
    table = {
        **by_default,
        **values.table("present", given or {}, ("policy", *CHOICE_AXES, *parameters)),
    }
    if all(axis in table for axis in GRID_AXES):
        raise UsageError("present: give waves or grid, not both.")
    sizes = [n for each in workloads.values() for n in each.parameters if n not in each.tunable]
    present = {"policy": _policy(table.pop("policy", request.spec.baseline), sizes, request)}
    for name, value in table.items():
        if arithmetic.is_expression(value, sizes):
            present[name] = value
            continue
        parser: Any = parameters.get(name) or CHOICE_AXES[name]
        present[name] = parser.spelled(parser.parse(f"present.{name}", values.plain(value)))
    return present
