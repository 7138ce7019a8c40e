"""The cells that a search chooses from: the spec's, the present launch, and grids of full waves."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from policybench.errors import UsageError
from policybench.gpu.interface import CellFailure, Device
from policybench.measuring.job import Job, sized_for
from policybench.measuring.planning import (
    Compiled,
    cells_of,
    require_a_cell,
    with_builds,
    with_declared_shapes,
)
from policybench.measuring.stopping import half_width_in_errors
from policybench.model import arithmetic
from policybench.model.axes import AXES, GRID_AXES
from policybench.model.cells import Cell, numbered, variants
from policybench.model.metadata import GpuInfo
from policybench.model.records import KernelRecord
from policybench.model.settings_text import settings_text
from policybench.model.values import FreeParameter
from policybench.tuning.heuristics.tree import worked_out
from policybench.tuning.kind import Tuning
from policybench.tuning.messages import Entrant, Observation
from policybench.tuning.race import Race
from policybench.tuning.request import CHOICE_AXES, TuningRequest
from policybench.workloads.workload import Finder, Unlaunchable, Workload

ExtraGrid = tuple[int, int]
"""A cell of the spec, and a count of clusters to try in place of its grid."""
_COMPILE_SHARE_OF_BUDGET = 0.4


@dataclass(frozen=True)
class TuningJob(Job):
    tuning: Tuning
    present: Mapping[int, str]
    """The cells of the present launch, each with its policy."""
    deadline_s: float
    """When the budget ends, on the monotonic clock, which the workers share."""

    def with_extra_grids(self, grids: Sequence[Sequence[int]]) -> "TuningJob":
        added = (self.cells[index].at(waves=None, grid=grid) for index, grid in grids)
        return replace(self, cells=numbered([*self.cells, *added]))

    def is_built(self, cell: Cell) -> bool:
        """Whether the cell's source was compiled. A short budget may have run out first."""
        return all(s in self.compiled for s in self.workloads[cell.kernel].timed_sources(cell))

    def reference_if_needed(self, reference: Cell) -> Cell | None:
        return reference if self.workloads[reference.kernel].needs_reference else None

    @cached_property
    def records(self) -> dict[str, KernelRecord]:
        return {name: workload.describe() for name, workload in self.workloads.items()}

    def workloads_with_launches(self, find: Finder, cells: Sequence[Cell]) -> dict[str, Workload]:
        return {
            name: workload.with_launches(
                find, [*dict.fromkeys(c.params for c in cells if c.kernel == name)]
            )
            for name, workload in self.workloads.items()
        }

    def race(self, earlier: Sequence[Observation]) -> Race:
        entrants = [self._entrant(cell) for cell in self.cells]
        race = Race(entrants, self.spec.threshold, self.spec.seed, self.tuning.worst_case)
        for seen in earlier:
            race.add(seen)
        return race

    def _entrant(self, cell: Cell) -> Entrant:
        workload = self.workloads[cell.kernel]
        spec = self.spec
        return Entrant(
            policies=spec.policy if cell.has_cluster else (spec.baseline,),
            problem=cell.problem(workload.tunable),
            conditions=conditions_of(cell, workload),
            choices=choices_of(cell, workload),
            kernel=cell.kernel,
            variant=cell.variant,
            is_present=cell.index in self.present,
            always_checked=workload.needs_reference and not self.tuning.present,
            is_available=self.is_built(cell),
        )


def conditions_of(cell: Cell, workload: Workload) -> Hashable:
    given = (cell[axis.name] for axis in AXES if axis.name not in CHOICE_AXES)
    return cell.problem(workload.tunable), *given


def choices_of(cell: Cell, workload: Workload) -> tuple[tuple[str, Hashable], ...]:
    tunables = (each for each in cell.params if each[0] in workload.tunable)
    return *tunables, *((name, axis.spelled(cell[name])) for name, axis in CHOICE_AXES.items())


def planned(request: TuningRequest, capability: tuple[int, int]) -> tuple[list[Cell], Compiled]:
    """All the planning that needs no GPU."""
    cells = numbered([*_present_cells(request), *cells_of(request)])
    cells, compiled = with_builds(request, cells, capability)
    require_a_cell(cells)
    return cells, compiled


def tuning_jobs(request: TuningRequest, gpus: Sequence[GpuInfo]) -> list[TuningJob]:
    """GPUs of one kind share their builds, and the kinds share the time that a budget allows."""
    kinds = {(gpu.compute_capability, gpu.l2_bytes): gpu for gpu in gpus}
    compiling_s = _COMPILE_SHARE_OF_BUDGET * (request.tuning.budget_s or math.inf) / len(kinds)
    jobs = {kind: _job(request, gpu, compiling_s) for kind, gpu in kinds.items()}
    return [replace(jobs[gpu.compute_capability, gpu.l2_bytes], gpu=gpu) for gpu in gpus]


def _job(request: TuningRequest, gpu: GpuInfo, compiling_s: float) -> TuningJob:
    until_s = time.monotonic() + compiling_s
    request = with_declared_shapes(sized_for(gpu, request), gpu.compute_capability)
    present = _present_cells(request)
    cells = numbered([*present, *cells_of(request)])
    budget_s = request.tuning.budget_s or math.inf
    capability = gpu.compute_capability
    _, of_present = with_builds(request, [*present], capability)
    shuffled = random.Random(request.spec.seed).sample(cells, len(cells))
    shuffled, compiled = with_builds(request, shuffled, capability, until_s)
    cells = sorted(shuffled, key=lambda cell: cell.index)
    require_a_cell(cells)
    return TuningJob(
        request.spec,
        cells,
        gpu,
        request.workloads,
        {**compiled, **of_present},
        half_width_in_errors(request.spec.replicates),
        request.tuning,
        present=dict(enumerate(present.values())),
        deadline_s=request.began_s + budget_s,
    )


def find_full_grids(job: TuningJob, device: Device) -> list[ExtraGrid]:
    """The grids that fill whole waves. For a worst case, each is tried under all conditions."""
    grids: dict[Hashable, set[int]] = defaultdict(set)
    whole = [cell for cell in job.cells if (cell["waves"] or 0.5) % 1 == 0 and job.is_built(cell)]

    def key(cell: Cell) -> Hashable:
        launch = cell.kernel, choices_of(cell, job.workloads[cell.kernel])
        return launch if job.tuning.worst_case else cell.index

    for cell in whole:
        with suppress(Unlaunchable, CellFailure):  # its own visit will say why
            kernel = job.workloads[cell.kernel]
            binary = job.binaries(cell)[0]
            grids[key(cell)] |= device.full_waves(cell, kernel, binary, job.spec.policy)
    return [(cell.index, grid) for cell in whole for grid in sorted(grids[key(cell)])]


def _written_out(request: TuningRequest) -> list[dict[str, Any]]:
    """The present launches. One with expressions becomes one for each problem size."""
    launches = []
    for given in request.tuning.present_launches:
        sizes = {
            tuple(each for each in params if each[0] not in request.workloads[kernel].tunable): None
            for kernel, params in variants(request.spec)
        }
        if not any(arithmetic.is_expression(v, dict(next(iter(sizes)))) for v in given.values()):
            launches.append(given)
            continue
        for size in map(dict, sizes):
            if all(str(given.get(name, value)) == str(value) for name, value in size.items()):
                launches.append({**size, **worked_out(given, size)})
    return launches


def _present_cells(request: TuningRequest) -> dict[Cell, str]:
    """The present launch under each set of conditions, with its policy."""
    found: dict[Hashable, tuple[Cell, str]] = {}
    for given in _written_out(request):
        for cell in _cells_of_launch(request, given):
            conditions = conditions_of(cell, request.workloads[cell.kernel])
            if conditions in found:
                raise UsageError(
                    f"present: two launches are for {_problem(cell)}. "
                    "Have each name the parameters' values that it is for."
                )
            found[conditions] = replace(cell, index=0), given["policy"]
    for cell in cells_of(request) if len(request.tuning.present_launches) > 1 else ():
        if conditions_of(cell, request.workloads[cell.kernel]) not in found:
            raise UsageError(f"present: no launch is for {_problem(cell)}. Add one.")
    return dict(found.values())


def _problem(cell: Cell) -> str:
    return f"{cell.kernel} ({settings_text(cell.params)})"


def _cells_of_launch(request: TuningRequest, given: Mapping[str, Any]) -> list[Cell]:
    """The spec must settle what the launch omits."""
    spec, workloads = request.spec, request.workloads
    axes = {**spec.axes, "blocks_per_sm": (None,)}  # a launch is not padded, unless it says so
    if not given.keys().isdisjoint(GRID_AXES):
        axes |= dict.fromkeys(GRID_AXES, ())
    axes |= {n: (axis.parse(n, given[n]),) for n, axis in CHOICE_AXES.items() if n in given}
    params = {
        kernel: items
        | {
            n: (FreeParameter().parse(n, given[n]),)
            for n in workloads[kernel].tunable
            if n in given
        }
        for kernel, items in spec.params.items()
    }
    cells = [
        cell
        for cell in cells_of(replace(request, spec=replace(spec, axes=axes, params=params)))
        if all(
            str(given[name]) == str(value)
            for name, value in cell.params
            if name in given and name not in workloads[cell.kernel].tunable
        )
    ]
    if not cells and len(request.tuning.present_launches) == 1:
        raise UsageError("present: it is for none of the parameters' values. Change one of them.")
    first: dict[Hashable, set[tuple[str, Hashable]]] = {}
    open_choices: set[str] = set()
    for cell in cells:
        workload = workloads[cell.kernel]
        items = set(choices_of(cell, workload))
        open_choices |= dict(items - first.setdefault(conditions_of(cell, workload), items)).keys()
    if open_choices:
        names = ", ".join(sorted(open_choices)).replace("waves", "grid (in clusters) or waves")
        raise UsageError(f"present: that matches several launches. Also give its {names}.")
    return cells
