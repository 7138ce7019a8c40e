"""What the runs of `watch` and `verify` record."""

from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Struct

from policybench.model.metadata import Metadata
from policybench.model.policies import CONTROL, UNSET

WATCHED_ARMS = (UNSET, "SPREAD", "LOAD_BALANCING", CONTROL)
"""The baseline is the launch as the program makes it. The driver turns DEFAULT into another."""
VERIFIED_ARMS = (UNSET, "TABLE")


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
    arms: tuple[str, ...] = WATCHED_ARMS

    fixed_method: ClassVar[Mapping[str, Any]] = {"policy": WATCHED_ARMS[:-1], "baseline": UNSET}
    common_tables: ClassVar[tuple[str, ...]] = "cells", "samples", "placement", "means"
    judge: ClassVar[str] = "policybench.programs.watch.judge:WatchedResults"
    presenter: ClassVar[str] = "policybench.programs.watch.presenter:WatchPresenter"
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


class Verification(Struct, frozen=True):
    """What `verify` ran, and how it judged."""

    command: tuple[str, ...]
    metric: str | None
    """None stands for wall time."""
    higher_is_better: bool
    runs: int
    """The most pairs that it could have made."""
    notes: tuple[str, ...] = ()
    is_mostly_unused: bool = False
    """Whether most of the table's rules for this GPU changed no launch."""


class VerifiedRun(Metadata, frozen=True, kw_only=True, tag="verify"):
    verification: Verification
    arms: tuple[str, ...] = VERIFIED_ARMS

    fixed_method: ClassVar[Mapping[str, Any]] = {"policy": VERIFIED_ARMS, "baseline": UNSET}
    common_tables: ClassVar[tuple[str, ...]] = ()
    judge: ClassVar[str] = "policybench.programs.verify.judge:VerifiedResults"
    presenter: ClassVar[str] = "policybench.programs.verify.presenter:VerifyPresenter"
    own_tables: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "pairs": {
            "pair": int,
            "table_first": bool,
            **dict.fromkeys(
                ("before", "after", "resolution", "before_wall_s", "after_wall_s"), float
            ),
        }
    }
