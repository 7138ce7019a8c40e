"""List a request's cells and compile their kernels. None of it needs a GPU."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

from policybench.errors import UsageError
from policybench.gpu.interface import Backend, CellFailure
from policybench.measuring.request import Request
from policybench.model.arithmetic import Impossible
from policybench.model.cells import Cell, expand
from policybench.workloads.cuda_source import Binary, Source

MAX_BUILDS = 2000
_ASSERTION = re.compile(r"static assertion failed(?: with \"(.*)\"|: (.*))?")

Compiled = Mapping[Source, Binary | str]
"""For each source, its binary or else the compiler's error message."""
R = TypeVar("R", bound=Request)


def plan(request: Request, capability: tuple[int, int]) -> tuple[list[Cell], Compiled]:
    cells, compiled = with_builds(request, cells_of(request), capability)
    require_a_cell(cells)
    return cells, compiled


def cells_of(request: Request) -> list[Cell]:
    return expand(request.spec, lambda cell: request.workloads[cell.kernel].adapt(cell))


def require_a_cell(cells: Sequence[Cell]) -> None:
    if all(cell.impossible for cell in cells):
        reason = cells[0].impossible.rstrip(".")
        raise UsageError(f"No cell is left to measure. In the first, {reason}.")


def with_declared_shapes(request: R, capability: tuple[int, int]) -> R:
    build = partial(compile_all, request.backend, capability=capability)
    workloads = dict(request.workloads)
    for name, workload in request.workloads.items():
        if workload.may_declare_shapes:
            # Only the parameters that reach the compiler matter, and the others may be countless.
            params = {
                key: listed if key in workload.build_names else listed[:1]
                for key, listed in request.spec.params[name].items()
            }
            cells = expand(replace(request.spec, params={name: params}))
            possible = [cell for cell in cells if not cell.impossible]
            workloads[name] = workload.with_declared_shapes(possible, build)
    return replace(request, workloads=workloads)


def with_builds(
    request: Request, cells: Sequence[Cell], capability: tuple[int, int], until_s: float = math.inf
) -> tuple[list[Cell], Compiled]:
    """The cells, with those that cannot exist marked so, and their timed builds.

    Past `until_s` (monotonic), only the first build may start.
    """
    workloads = request.workloads
    by_cell = [workloads[c.kernel].timed_sources(c) for c in cells]
    sources = list(dict.fromkeys(source for builds in by_cell for source in builds))
    if len(sources) > MAX_BUILDS:
        raise UsageError(
            f"The spec needs {len(sources):,} builds; the limit is {MAX_BUILDS:,}. "
            "List fewer values."
        )
    compiled = compile_all(request.backend, sources, capability, until_s)
    examined: set[Source] = set()
    checked = []
    for cell, builds in zip(cells, by_cell, strict=True):
        built = compiled.get(builds[0]) if builds else None
        assertion = _ASSERTION.search(built) if isinstance(built, str) else None
        # Checking the arguments against a build is slow, so that is done once for each.
        binary = built if isinstance(built, Binary) and builds[0] not in examined else None
        try:
            if assertion:
                text = assertion[1] or assertion[2] or "it has no text"
                raise Impossible(f"a static_assert of the kernel fails: {text}")
            if not cell.impossible:
                workloads[cell.kernel].check_before_launch(cell, binary)
            examined.update(builds)
        except Impossible as reason:
            cell = replace(cell, impossible=str(reason))
        checked.append(cell)
    return checked, compiled


def compile_all(
    backend: Backend, sources: list[Source], capability: tuple[int, int], until_s: float = math.inf
) -> Compiled:
    def outcome(source: Source) -> Binary | str | None:
        if time.monotonic() > until_s and source is not sources[0]:
            return None
        try:
            return backend.compile(source, capability)
        except CellFailure as failure:
            return str(failure)

    with ThreadPoolExecutor() as pool:
        outcomes = zip(sources, pool.map(outcome, sources), strict=True)
        return {source: each for source, each in outcomes if each is not None}
