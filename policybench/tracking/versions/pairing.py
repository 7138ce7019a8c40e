"""Plan both versions, and find each series: a problem size, as each version launches it."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from contextlib import chdir
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.measuring.job import Job, sized_for
from policybench.measuring.planning import plan, with_declared_shapes
from policybench.measuring.request import Request, SpecSource, read_layers, sweep_request
from policybench.model import values
from policybench.model.axes import AXES, BY_NAME
from policybench.model.cells import Cell
from policybench.model.metadata import GpuInfo
from policybench.model.presets import OWN_KERNEL_ROUNDS
from policybench.model.spec import KEYS
from policybench.model.specfile import read_settings
from policybench.tracking.versions.kind import THRESHOLD
from policybench.tracking.versions.trees import Trees
from policybench.workloads.cuda_source import Binary


@dataclass(frozen=True)
class PairedRequest(Request):
    base: Request
    trees: Trees
    against: str
    scratch: Path
    overridden: list[str]


def requests(source: SpecSource, overrides: Mapping[str, Any], trees: Trees) -> list[Request]:
    """Of the new version and of the base. If the base lacks the spec, it gets the new one."""
    values.table("key", overrides, (*KEYS, "target"))
    new = _request(*read_layers(source, overrides))
    folder = None
    if isinstance(source, str | PathLike):
        path = trees.in_base(values.path(source))
        folder = path.parent
        source = read_settings(path if path.is_file() else values.path(source))
    shared: dict[str, Any] = {}
    if overrides.get("sizes") is not None:
        shared["sizes"] = list(new.spec.sizes)
    if isinstance(overrides.get("target"), str):
        file, _, name = overrides["target"].rpartition(":")
        shared["target"] = f"{trees.in_base(values.path(file))}:{name}"
    cwd = trees.in_base(Path.cwd())
    try:
        return [new, _request(*read_layers(source, {**overrides, **shared}, cwd, folder))]
    except UsageError as error:
        raise _in_the_base(error) from None


def _in_the_base(error: UsageError) -> UsageError:
    return UsageError(
        f"In the base version: {error}\nIt has only the files that git tracks. For a kernel that "
        "is new, there is nothing to compare yet. For files that are generated, build the base in "
        "a folder and give that to --against."
    )


def _request(layers: list[dict[str, Any]], defined: Mapping[str, Any]) -> Request:
    """A spec's `present` is what its launcher does, and so is what a change is judged at."""
    spec, overrides = layers
    is_function = any(workload.own_baseline for workload in defined.values())
    defaults: dict[str, Any] = {"threshold": THRESHOLD, **OWN_KERNEL_ROUNDS}
    if is_function:
        defaults |= {"policy": "UNSET", "baseline": "UNSET"}
    launch: dict[str, Any] = {}
    if "present" in spec:
        policy = {"baseline": "DEFAULT", **defaults, **spec}["baseline"]
        launch = {} if is_function else {"blocks_per_sm": "max"}
        launch |= _as_settings(spec["present"], policy, overrides)
    choices = [*launch.get("params", ())]
    if spec.get("tunable"):
        choices += values.axis("tunable", spec["tunable"], lambda _, name: str(name))
    request = sweep_request([defaults, spec, launch, overrides], defined)
    workloads = dict(request.workloads)
    for name, workload in request.workloads.items():
        tunable = [each for each in choices if each in workload.parameters]
        # A tuned function gets the same input in both versions, and is judged as a whole.
        if workload.own_baseline or {*tunable} - {*workload.tunable}:
            workloads[name] = workload.for_tuning(tunable)
    return replace(request, spec=replace(request.spec, extra_replicates=0), workloads=workloads)


def _as_settings(
    present: object, usual_policy: str, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    if not isinstance(present, Mapping):
        raise UsageError("present: --against takes one table, with expressions of the size in it.")
    settings: dict[str, Any] = {"policy": usual_policy, "params": {}}
    for key, value in present.items():
        if values.normal(key) in ("policy", *BY_NAME):
            settings[values.normal(key)] = value
        else:
            settings["params"][key] = value
    if " if " in str(settings["policy"]):
        if overrides.get("policy") is None:
            raise UsageError(
                "present: --against cannot follow a policy that depends on the size. To compare "
                "every size under each of them, add --policy default,load_balancing."
            )
        settings["policy"] = usual_policy
    return {**settings, "baseline": settings["policy"]}


def jobs(request: PairedRequest, gpu: GpuInfo) -> tuple[Job, Job]:
    new = _job(request, gpu)
    try:
        with chdir(request.trees.base_directory()):  # where a flag's relative path is looked for
            base = _job(request.base, gpu)
    except UsageError as error:
        raise _in_the_base(error) from None
    for source, built in base.compiled.items():
        paths = [source.path]
        if isinstance(built, Binary):
            paths += [*map(Path, built.headers), *built.other_headers]
        for path in paths:
            if request.trees.owner(path) == request.trees.new:
                raise UsageError(
                    f"The base would be built with the new version's {path}. "
                    "Make the spec's paths relative to the spec."
                )
    for kernel in base.workloads.keys() & new.workloads.keys():
        cells = (cell for cell in base.cells if cell.kernel == kernel)
        builds = [build for cell in cells for build in _builds(base, cell)]
        if builds and all(isinstance(each, str) for each in builds):
            raise _in_the_base(UsageError(builds[0]))
    return new, base


def _builds(job: Job, cell: Cell) -> list[Binary | str]:
    return [job.compiled[source] for source in job.workloads[cell.kernel].timed_sources(cell)]


def _job(request: Request, gpu: GpuInfo) -> Job:
    request = with_declared_shapes(sized_for(gpu, request), gpu.compute_capability)
    cells, compiled = plan(request, gpu.compute_capability)
    return Job(request.spec, cells, gpu, request.workloads, compiled, 0)


def partners(new: Job, base: Job) -> tuple[dict[int, Cell], list[Cell]]:
    """By each new cell's index, the base's cell. And the cells that only the base has.

    Cells with one launch go together. Those that are left at a size then do, if they are as many.
    """
    problems: dict[Hashable, tuple[list[Cell], list[Cell]]] = defaultdict(lambda: ([], []))
    for side, job in enumerate((new, base)):
        for cell in (cell for cell in job.cells if not cell.impossible):
            problems[_problem(cell, new, base)][side].append(cell)
    found: dict[int, Cell] = {}
    missing: list[Cell] = []
    for ours, theirs in problems.values():
        unmatched = {_launch(cell): cell for cell in theirs}
        changed = []
        for cell in ours:
            if _launch(cell) in unmatched:
                found[cell.index] = unmatched.pop(_launch(cell))
            else:
                changed.append(cell.index)
        if len(changed) == len(unmatched):
            found |= dict(zip(changed, unmatched.values(), strict=True))
        else:
            missing += unmatched.values()
    return found, missing


def _problem(cell: Cell, *versions: Job) -> Hashable:
    shared = set(dict(cell.params))
    for job in (job for job in versions if cell.kernel in job.workloads):
        shared &= job.spec.params[cell.kernel].keys() - {*job.workloads[cell.kernel].tunable}
    size = frozenset(each for each in cell.params if each[0] in shared)
    conditions = tuple(cell[axis.name] for axis in AXES if axis.role == "condition")
    return cell.kernel, size, conditions


def _launch(cell: Cell) -> Hashable:
    return frozenset(cell.params), tuple(cell.point)


def is_identical(new: Job, cell: Cell, base: Job, partner: Cell) -> bool:
    builds = [*_builds(new, cell), *_builds(base, partner)]
    hashes = [each.code_hash if isinstance(each, Binary) else "" for each in builds]
    return (
        len(hashes) == 2
        and hashes[0] == hashes[1] != ""
        and _launch(cell) == _launch(partner)
        and new.workloads[cell.kernel].is_launched_like(base.workloads[cell.kernel])
    )


def base_policies(new: Job, base: Job) -> dict[str, str]:
    """For each of the new version's policies, the one that it took the place of."""
    ours, theirs = new.spec.policy, base.spec.policy
    added = [policy for policy in ours if policy not in theirs]
    dropped = [policy for policy in theirs if policy not in ours]
    return {policy: policy for policy in ours} | dict(zip(added, dropped, strict=False))
