"""The launches that a heuristic chooses from, and their cells at each size."""

import ast
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from policybench.errors import UsageError
from policybench.model import arithmetic
from policybench.model.axes import AXES, GRID_AXES
from policybench.model.cells import Cell, Params, resolved
from policybench.tuning.heuristics.expressions import substituted
from policybench.tuning.heuristics.heuristic import require_free_names
from policybench.tuning.heuristics.tree import Choices, Test, passes, worked_out
from policybench.tuning.request import CHOICE_AXES, TuningRequest, present_at
from policybench.tuning.sampling.ranges import Range, always_holds
from policybench.tuning.sampling.space import Space


class Launches:
    """A launch is a value for each choice but the policy, as the spec gives it."""

    def __init__(self, request: TuningRequest, kernel: str) -> None:
        self.kernel = kernel
        self._request = request
        self._spec = spec = request.spec
        self._workload = workload = request.workloads[kernel]
        self.space = Space(spec, kernel, workload.tunable)
        require_free_names(self.space.bounds)
        options: dict[str, list[Choices]] = {
            name: [{name: value} for value in spec.params[kernel][name]]
            for name in workload.tunable
        }
        for name, axis in CHOICE_AXES.items():
            if name not in workload.decided_axes and name not in options:
                key = "waves" if name in GRID_AXES else name
                options.setdefault(key, []).extend(
                    _choice(name, axis.spelled(v)) for v in spec.axes[name]
                )
        self._options = options
        self._fixed: Choices = {}
        presents = [self._completed(given) for given in request.tuning.present_launches]
        for key in ("blocks_per_sm", "block_size"):
            only, *others = options.get(key, [{}])
            is_shared = not others and all(only.items() <= each.items() for each in presents)
            is_plain = only.get(key) == "max" or isinstance(only.get("block_size"), int)
            if is_shared and is_plain:
                self._fixed |= only
        combinations = itertools.product(*(v for k, v in options.items() if k not in self._fixed))
        self.all = [{k: v for part in parts for k, v in part.items()} for parts in combinations]

    @property
    def constants(self) -> Choices:
        """What every launch was timed with, and so what its code must name."""
        block = {key: value for key, value in self._fixed.items() if key == "block_size"}
        return {**self.space.constants, **block}

    def present(self, size: Params) -> Choices | None:
        """With its policy."""
        given = present_at(self._request.tuning, size)
        return given and self._completed(given)

    def written_present(self) -> Choices | None:
        """With its expressions, if one table gives it for all sizes."""
        given = self._request.tuning.present
        return self._completed(given) if isinstance(given, dict) else None

    def _completed(self, given: Mapping[str, Any]) -> Choices:
        launch: Choices = {}
        for key, listed in self._options.items():
            named = {n: given[n] for n in (GRID_AXES if key == "waves" else [key]) if n in given}
            if key == "blocks_per_sm" and not named:  # a launch is not padded, unless it says so
                named = {key: "max"}
            if not named and len(listed) > 1:
                name = key.replace("waves", "grid (in clusters) or waves")
                raise UsageError(f"present: that matches several launches. Also give its {name}.")
            launch |= named or listed[0]
        if "cluster_size" in launch:
            launch |= _choice("cluster_size", launch["cluster_size"])
        launch = {key: value for key, value in launch.items() if key not in self._fixed}
        return {**launch, "policy": given["policy"]}

    def cells(self, size: Params, launch: Mapping[str, Any]) -> Iterator[Cell]:
        """One for each set of conditions."""
        known = dict(size)
        try:
            launch = worked_out({**self._fixed, **launch}, known)
        except arithmetic.Impossible:
            return
        known |= {name: launch[name] for name in self._workload.tunable}
        params = tuple((name, known[name]) for name in self._spec.params[self.kernel])
        listed: list[Sequence[Any]] = []
        for axis in AXES:
            if axis.role == "condition":
                listed.append(self._spec.axes[axis.name][: None if axis.name in self._free else 1])
            elif axis.name in launch and axis.name not in self._workload.tunable:
                try:
                    listed.append([axis.parse(axis.name, launch[axis.name])])
                except UsageError:
                    return
            else:
                listed.append([None if axis.name in GRID_AXES else self._spec.axes[axis.name][0]])
        for point in itertools.product(*listed):
            cell = Cell(0, self.kernel, params, point)
            yield resolved(cell, self._spec.where, self._workload.adapt)[-1]

    @property
    def _free(self) -> set[str]:
        return {axis.name for axis in AXES} - self._workload.decided_axes

    def guard(self, path: tuple[Test, ...], launch: Choices) -> str:
        """The conditions of the spec that this launch may break at some size of its leaf."""
        broken = [f"({c})" for c in self._conditions(launch) if not self._always_holds(c, path)]
        return ast.unparse(arithmetic.parsed(" and ".join(broken))) if broken else ""

    def breaks_a_condition(self, size: Params, launch: Choices) -> bool:
        return not all(_holds(condition, dict(size)) for condition in self._conditions(launch))

    def _conditions(self, launch: Choices) -> list[str]:
        """What the spec requires of a size for this launch, in terms of the sizes alone."""
        cell = next(self.cells(self.space.essential[0], launch), None)
        sizes = {name: name for name in self.space.bounds}
        names = {**(cell.names if cell else {}), **self.space.constants}
        chosen = {**self._fixed, **launch}
        names |= {key: v for key, v in chosen.items() if arithmetic.is_expression(v, sizes)}
        if self._workload.block_size_text():
            names["block_size"] = self._workload.block_size_text()
        if arithmetic.is_expression(chosen.get("cluster_size"), sizes):
            names["cluster_x"] = chosen["cluster_size"]
        given = filter(None, [self._spec.where, *self._workload.conditions()])
        known = (text for text in given if arithmetic.is_expression(text, [*sizes, *names]))
        texts = dict.fromkeys(substituted(text, names, sizes) for text in known)
        return [text for text in texts if arithmetic.names_in(text)]

    def _always_holds(self, condition: str, path: tuple[Test, ...]) -> bool:
        """At each value that the code accepts in that leaf, listed or not."""
        used = sorted(arithmetic.names_in(condition))
        ranges = (self._ranges(name, path) for name in used)
        boxes = (dict(zip(used, each, strict=True)) for each in itertools.product(*ranges))
        return all(always_holds(condition, box) for box in boxes)

    def _ranges(self, name: str, path: tuple[Test, ...]) -> list[Range]:
        """Those of a size in a leaf: one if it is a number, and one for each value of text."""
        ends = self.space.bounds[name]
        tests: Any = tuple(test for test in path if test[0] == name)
        if isinstance(ends[0], str):
            return [(value, value) for value in ends if passes(tests, {name: value})]
        low = max([ends[0], *(threshold for _, threshold, is_low in tests if not is_low)])
        high = min([ends[-1], *(threshold for _, threshold, is_low in tests if is_low)])
        if any(isinstance(end, float) for end in ends):
            return [(float(low), float(high))]
        first = math.floor(low)
        return [(first if passes(tests, {name: first}) else first + 1, math.floor(high))]


def _choice(name: str, value: Any) -> Choices:
    """A spec spells every cluster as text, and code wants a number where it is one."""
    return {name: int(value) if str(value).isdecimal() else value}


def _holds(condition: str, size: Mapping[str, Any]) -> bool:
    try:
        return bool(arithmetic.evaluate("where", condition, size))
    except arithmetic.Impossible:
        return False
