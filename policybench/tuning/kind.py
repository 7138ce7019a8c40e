"""What a run of `tune` records."""

from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Struct

from policybench.model.axes import CELL_COLUMNS, COLUMN_TYPES
from policybench.model.metadata import Metadata
from policybench.tuning.heuristics.tree import MOST_LEAVES, Fitted


class Tuning(Struct, frozen=True):
    """The settings of `tune` that a sweep lacks."""

    present: dict[str, Any] | list[dict[str, Any]] | None = None
    """The user's launch: its policy, and whichever axes and tunable parameters were given.

    In a list, each also has the values of the other parameters for which it is the launch.
    """
    budget_s: float | None = None
    worst_case: bool = False
    most_leaves: int = MOST_LEAVES
    samples_sizes: bool = False
    """Whether it times a sample of the sizes for one heuristic, and does not search at each."""

    @property
    def present_launches(self) -> list[dict[str, Any]]:
        return [self.present] if isinstance(self.present, dict) else self.present or []


class TunedRun(Metadata, frozen=True, kw_only=True, tag="tune"):
    tuning: Tuning
    heuristics: tuple[Fitted, ...] = ()

    judge: ClassVar[str] = "policybench.tuning.judge:TunedResults"
    presenter: ClassVar[str] = "policybench.tuning.presenter:TunePresenter"
    strategy: ClassVar[str] = "policybench.tuning.strategy:Tune"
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
