"""`--dry-run`, for `sweep` and `tune`: list the cells, and compile their kernels."""

from collections.abc import Callable
from typing import Any

import msgspec
import pandas as pd
import typer

from policybench.measuring.planning import Compiled
from policybench.model import values
from policybench.model.axes import SHOWN_COLUMNS
from policybench.model.cells import Cell
from policybench.model.metadata import Method
from policybench.model.values import counted
from policybench.report.labels import processes_and_rounds
from policybench.report.text.views import cell_view

Planner = Callable[[Any, tuple[int, int]], tuple[list[Cell], Compiled]]
_ROWS_OF_A_SAMPLE = 20


def capability_of(arch: str | None) -> tuple[int, int]:
    return values.capability("--arch", arch or "sm_90a")


def print_plan(request: Any, planner: Planner, arch: str | None, is_a_sample: bool = False) -> int:
    """Returns the exit status."""
    capability = capability_of(arch)
    plan = request.spec
    cells, compiled = planner(request, capability)
    view = cell_view(pd.DataFrame([cell.row() for cell in cells]), ["cell", *SHOWN_COLUMNS])
    view = view.assign(skipped=[values.printable(cell.impossible) for cell in cells])
    view = view.loc[:, (view != "").any()]
    print(view.to_string(index=False, max_rows=_ROWS_OF_A_SAMPLE if is_a_sample else None))
    timed = f"{counted(len(cells), 'cell')}, each under {', '.join(plan.policy)}"
    if is_a_sample:
        print(f"\nThe search begins with {timed}. What they show decides the next sizes.")
    else:
        rounds = processes_and_rounds(msgspec.convert(plan.as_settings(), Method))
        print(f"\n{timed} and a control, {rounds}.")
    if any(cell.node and not cell.cluster_size for cell in cells):
        print("A target gets a cell for each of its cluster kernels. Finding those needs a GPU.")
    for workload in request.workloads.values():
        for line in workload.plan_lines():
            print(values.printable(line))
    sources = (s for cell in cells for s in request.workloads[cell.kernel].timed_sources(cell))
    errors = dict.fromkeys(e for e in map(compiled.get, sources) if isinstance(e, str))
    if compiled:
        built = [outcome for outcome in compiled.values() if not isinstance(outcome, str)]
        target = "sm_{}{}a".format(*capability)
        compilers = " and ".join(sorted({binary.compiler for binary in built}))
        built_by = f" ({compilers})" if compilers else ""
        print(f"Compiled {len(built)} of {len(compiled)} builds for {target}{built_by}.")
        for warnings in dict.fromkeys(binary.warnings for binary in built if binary.warnings):
            typer.echo(warnings, err=True)
    for error in errors:
        typer.echo(error, err=True)
    return int(bool(errors))
