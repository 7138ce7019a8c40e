"""A Python function as a workload. What it launches is captured in a graph, and replayed."""

import hashlib
import itertools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.axes import AXES, UNKNOWN_CONDITIONS
from policybench.model.cells import Cell, Params
from policybench.model.launches import Launch
from policybench.model.policies import UNSET
from policybench.model.records import CallerRecord
from policybench.model.safety import COLLECTIVE, LEFT_ALONE
from policybench.model.settings_text import NODE, settings_text
from policybench.model.values import FreeParameter, Value
from policybench.workloads.cuda_source import Binary
from policybench.workloads.user_code import (
    CHECKING_KEYS,
    WORK_KEYS,
    Checking,
    FileFunction,
    Work,
    seeded,
)
from policybench.workloads.workload import Finder, Stager, Workload

ALL = "all"
"""The `node` of the cell in which every cluster kernel changes policy."""
DECIDED_AXES = frozenset({"launch", *(axis.name for axis in AXES if axis.role == "choice")})
T = TypeVar("T")


@dataclass(frozen=True)
class Callee:
    """What to capture, the arrays to check, and the stream to capture if not a new one."""

    fn: Any
    """A function, or a graph that the user has."""
    outputs: Any = ()
    stream: Any = None


def is_measurable(subject: object) -> bool:
    """Whether the subject is a function, a library's graph, or the address of a CUgraph."""
    is_graph = any("graph" in each.__name__.lower() for each in type(subject).__mro__)
    return callable(subject) or is_graph or (isinstance(subject, int) and subject >= 2**16)


@dataclass(frozen=True, eq=False, kw_only=True)
class Target(Workload):
    name: str
    checking: Checking
    work: Work = field(default_factory=Work)
    independent_blocks: bool = False
    """The user says that no block waits for another cluster, so that any policy is safe."""
    parameters: Mapping[str, FreeParameter] = field(default_factory=dict)
    launches: Mapping[Params, Sequence[Launch]] = field(default_factory=dict)
    """What each variant was found to launch. One that could not be captured is absent."""

    tunable: tuple[str, ...] = ()
    is_tuned: bool = False
    """A tuned function gets seeded input, and is judged whole even where no policy applies."""
    decided_axes = DECIDED_AXES
    can_repeat_input = False
    own_baseline = UNSET

    @abstractmethod
    def callee(self, params: Params, seed: int = 0) -> Callee:
        """A tuned function's random input follows from the seed."""

    def check_before_launch(self, cell: Cell, binary: Binary | None) -> None:
        self.work.of(self.name, dict(cell.params))

    @property
    def needs_exact_rounds(self) -> bool:
        return any(map(is_collective, itertools.chain(*self.launches.values())))

    def describe(self) -> CallerRecord:
        launches = (
            replace(launch, params=settings_text(params))
            for params, each in self.launches.items()
            for launch in each
        )
        return CallerRecord(None, self.work.unit, self.tunable, launches=tuple(launches))

    def with_launches(self, find: Finder, variants: Sequence[Params]) -> Self:
        return replace(self, launches=find(self, variants))

    def adapt(self, cell: Cell) -> list[Cell]:
        """A cell for each cluster kernel, in the shape that the function gave it.

        With several kernels, one more cell changes all their policies together. With none, that
        cell is the only one, and is still timed.
        """
        found = [launch for launch in self.launches.get(cell.params, ()) if launch.cluster]
        cells = [cell_of(cell, launch) for launch in found]
        if len(cells) == 1:
            return cells
        return [*([] if self.is_tuned else cells), cell_of(cell, None)]

    def as_launched(self, cell: Cell) -> Cell:
        return self.adapt(cell)[-1]

    def stage(
        self, device: Stager[T], cell: Cell, binaries: Sequence[Binary], policies: Sequence[str]
    ) -> T:
        return device.stage_function(cell, self, policies)


@dataclass(frozen=True, eq=False, kw_only=True)
class LiveTarget(Target):
    """A function of the caller's own process."""

    live: Callee

    def callee(self, params: Params, seed: int = 0) -> Callee:
        return self.live

    def describe(self) -> CallerRecord:
        given = {**asdict(self.checking), "independent_blocks": self.independent_blocks}
        given[self.work.key] = self.work.amount
        options = {
            key: value for key, value in given.items() if value is not None and value is not False
        }
        return msgspec.structs.replace(super().describe(), options=options)


@dataclass(frozen=True, eq=False, kw_only=True)
class FileTarget(Target):
    """A function that a factory in a file builds from the parameters, in each worker."""

    factory: FileFunction

    def callee(self, params: Params, seed: int = 0) -> Callee:
        make = partial(self.factory.load(), **dict(params))
        made = seeded(make, seed) if self.is_tuned else make()
        parts = made if isinstance(made, tuple) else (made,)
        if not 1 <= len(parts) <= 3 or not is_measurable(parts[0]):
            raise UsageError(f"{self.factory.name} must return a function, or (function, outputs)")
        return Callee(*parts)

    def for_tuning(self, tunable: Sequence[str]) -> Self:
        return replace(self, tunable=tuple(dict.fromkeys([*self.tunable, *tunable])), is_tuned=True)

    def present_values(self) -> Mapping[str, Value]:
        return {name: each.defaults[0] for name, each in self.parameters.items() if each.defaults}

    def describe(self) -> CallerRecord:
        target = {"function": str(self.factory), **asdict(self.checking)}
        if self.independent_blocks:
            target["independent_blocks"] = True
        if self.work.key:
            target[self.work.key] = self.work.amount
        if self.tunable:
            target["tunable"] = list(self.tunable)
        sha256 = hashlib.sha256(self.factory.path.read_bytes()).hexdigest()
        return msgspec.structs.replace(super().describe(), sha256=sha256, target=target)


def is_collective(launch: Launch) -> bool:
    return launch.left_alone == LEFT_ALONE[COLLECTIVE]


def program_cell(name: str) -> Cell:
    """The conditions of a whole program, for `cell_of`."""
    return Cell(0, name, (), tuple(axis.when_absent for axis in AXES)).at(**UNKNOWN_CONDITIONS)


def cell_of(like: Cell, launch: Launch | None) -> Cell:
    """The cell of one launch, or of all together, under the conditions of `like`."""
    shape = {**dict.fromkeys(DECIDED_AXES), "cluster_size": (0, 0, 0), "block_size": 0}
    cell = replace(like, index=0, node=launch.node if launch else ALL)
    cell = cell.at(**{**shape, "launch": "graph"})
    if launch is None or launch.cluster is None:
        return cell
    cell = cell.at(cluster_size=launch.cluster, block_size=launch.block_size)
    return cell.at(grid=launch.blocks // cell.cluster_size)


def define_target(given: object, folder: Path) -> FileTarget:
    """The target given by "file.py:make_fn", or by a table with that as its `function`."""
    settings = given if isinstance(given, Mapping) else {"function": given}
    keys = ("function", "independent_blocks", "tunable", *CHECKING_KEYS, *WORK_KEYS)
    table = values.table("target", settings, keys)
    factory = FileFunction.parse("target", table.get("function"), folder)
    if NODE in (defaults := factory.defaults()):
        raise UsageError(f"target: a parameter cannot be called {NODE}. Rename it.")
    independent = table.get("independent_blocks", False)
    tunable = table.get("tunable")
    parse_name = partial(values.choice, allowed=defaults)
    return FileTarget(
        tunable=values.axis("target.tunable", tunable, parse_name) if tunable else (),
        name=factory.name,
        factory=factory,
        checking=Checking.parse("target", table),
        work=Work.parse("target", table),
        independent_blocks=values.flag("target.independent_blocks", independent),
        parameters={
            name: FreeParameter(() if value in (None, ...) else (value,), required=value is None)
            for name, value in defaults.items()
        },
    )
