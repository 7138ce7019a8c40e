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

    present: dict[str, Any] | None = None
    """The user's launch: its policy, and whichever axes and tunable parameters were given."""
    budget_s: float | None = None
    worst_case: bool = False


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


class Program(Struct, frozen=True):
    """A watched program."""

    command: tuple[str, ...]
    options: dict[str, Any]
    exit_statuses: tuple[int, ...]
    """One for each replicate."""
    busy_us: float = 0.0
    """The time of all its kernels on this GPU."""
    notes: tuple[str, ...] = ()


class WatchedRun(Metadata, frozen=True, kw_only=True, tag="watch"):
    program: Program

    judge: ClassVar[str] = "policybench.analysis.judges.watch:WatchedResults"
    presenter: ClassVar[str] = "policybench.report.presenters.watch:WatchPresenter"


AnyRun = SweptRun | MeasuredRun | TunedRun | WatchedRun
