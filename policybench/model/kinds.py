"""The kinds of run. Each is a type of `Metadata` that names its judge and its presenter.

They are named as text, so that a run imports only the code of its own kind.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Struct

from policybench.model.axes import CELL_COLUMNS, COLUMN_TYPES
from policybench.model.metadata import Metadata


class SweptRun(Metadata, frozen=True, tag="sweep"):
    judge: ClassVar[str] = "policybench.analysis.results:Results"
    presenter: ClassVar[str] = "policybench.report.presenters.sweep:SweepPresenter"
    strategy: ClassVar[str] = "policybench.measuring.sweeping:Sweep"


class MeasuredRun(Metadata, frozen=True, tag="measure"):
    judge: ClassVar[str] = "policybench.analysis.results:Results"
    presenter: ClassVar[str] = "policybench.report.presenters.measure:MeasurePresenter"


class Tuning(Struct, frozen=True):
    """The settings of `tune` that a sweep lacks."""

    present: dict[str, Any] | list[dict[str, Any]] | None = None
    """The user's launch: its policy, and whichever axes and tunable parameters were given.

    In a list, each also has the values of the other parameters for which it is the launch.
    """
    budget_s: float | None = None
    worst_case: bool = False

    @property
    def present_launches(self) -> list[dict[str, Any]]:
        return [self.present] if isinstance(self.present, dict) else self.present or []


class TunedRun(Metadata, frozen=True, kw_only=True, tag="tune"):
    tuning: Tuning

    judge: ClassVar[str] = "policybench.analysis.judges.tune:TunedResults"
    presenter: ClassVar[str] = "policybench.report.presenters.tune:TunePresenter"
    strategy: ClassVar[str] = "policybench.measuring.tuning.strategy:Tune"
    own_tables: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "search": {
            "cell": "Int64",
            "gpu": None,
            **{name: COLUMN_TYPES.get(name) for name in CELL_COLUMNS},
            "policy": None,
            "present": bool,
            "outcome": None,
            "reason": None,
            "samples": int,
            "time_us": float,
        }
    }


class KernelTime(Struct, frozen=True):
    """All the launches of one kernel."""

    symbol: str
    launches: int
    time_us: float


class Program(Struct, frozen=True):
    """A watched program."""

    command: tuple[str, ...]
    options: dict[str, Any]
    exit_statuses: tuple[int, ...]
    """One for each replicate that was seen to end."""
    busy_us: float = 0.0
    """The time of all its kernels on this GPU."""
    notes: tuple[str, ...] = ()
    work_us: float = 0.0
    """For how long that GPU worked. Kernels that overlap count once."""
    span_us: float = 0.0
    """From the first launch to the last."""
    plain_kernels: tuple[KernelTime, ...] = ()
    """The costliest of those that it launched without clusters."""
    has_gaps: bool = False
    """Whether launches are missing from its totals. The first of `notes` then says why."""
    is_partial: bool = False
    """Whether it ran long enough to be watched only in part, or a process's log was cut short."""
    was_alone: bool = False
    """Whether other processes were looked for on the GPU, and none was seen."""
    signal: int = 0
    """The one that killed it, if one did."""
    captured: tuple[str, ...] = ()
    """The specs that `capture` wrote, relative to the run's folder."""
    not_captured: tuple[str, ...] = ()
    """Why a costly shape of that kernel has none."""


class WatchedRun(Metadata, frozen=True, kw_only=True, tag="watch"):
    program: Program

    judge: ClassVar[str] = "policybench.analysis.judges.watch:WatchedResults"
    presenter: ClassVar[str] = "policybench.report.presenters.watch:WatchPresenter"
    own_tables: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "windows": {
            **dict.fromkeys(("cell", "replicate", "window", "round"), "int32"),
            "policy": str,
            "timed_by": str,
            "launches": "int32",
            **dict.fromkeys(("time_us", "usual_us", "weight"), float),
            "held_out": bool,
        }
    }


class WatchedRunOfFormat1(WatchedRun, frozen=True, kw_only=True, tag="watch-1"):
    judge: ClassVar[str] = "policybench.analysis.judges.watch_format_1:DurationResults"
    own_tables: ClassVar[Mapping[str, Mapping[str, Any]]] = {}


class Verification(Struct, frozen=True):
    """What `verify` ran, and how it judged."""

    command: tuple[str, ...]
    metric: str | None
    """None stands for wall time."""
    higher_is_better: bool
    runs: int
    """The most pairs that it could have made."""
    notes: tuple[str, ...] = ()


class VerifiedRun(Metadata, frozen=True, kw_only=True, tag="verify"):
    verification: Verification

    judge: ClassVar[str] = "policybench.analysis.judges.verify:VerifiedResults"
    presenter: ClassVar[str] = "policybench.report.presenters.verify:VerifyPresenter"
    own_tables: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "pairs": {
            "pair": int,
            "table_first": bool,
            **dict.fromkeys(
                ("before", "after", "resolution", "before_wall_s", "after_wall_s"), float
            ),
        }
    }


AnyRun = SweptRun | MeasuredRun | TunedRun | WatchedRun | WatchedRunOfFormat1 | VerifiedRun
