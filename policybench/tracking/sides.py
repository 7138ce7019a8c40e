"""One side of a comparison: runs or a DataFrame, pooled into one table of samples."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from typing import Any

import pandas as pd

from policybench.analysis.identity import with_consistent_spelling
from policybench.analysis.results import Results, stacked
from policybench.analysis.samples import cell_columns, validated
from policybench.api.run import Run, parts_of, read, runs_at
from policybench.errors import UsageError
from policybench.model import values
from policybench.model.axes import COLUMN_TYPES
from policybench.model.metadata import Metadata
from policybench.model.policies import CONTROL
from policybench.store.tables import with_later_axes
from policybench.tracking.versions.judge import PairedResults

_SAME_CLOCK = 0.01


@dataclass(frozen=True, eq=False)
class Side:
    samples: pd.DataFrame
    troubled: pd.DataFrame
    """For each policy of each cell whose status is not ok: its `state`, `cause` and `reason`."""
    runs: Sequence[Results]


def sides(base: Any, new: Any) -> tuple[Side, Side, list[str]]:
    """Both sides, and warnings. A run that is on both would hide its own regression."""
    (base_frames, before) = _gathered("base", base)
    (new_frames, after) = _gathered("new", new)
    shared = before.keys() & after.keys()
    notes = []
    if shared and before.keys() == after.keys():
        notes.append("The base and the new run are the same run.")
    elif shared:
        name, pooled = ("base", before) if len(before) > len(shared) else ("new side", after)
        notes += [
            f"{pooled.pop(run).path} was on both sides, so it was left out of the {name}."
            for run in shared
        ]
    old = _side(base_frames, [*before.values()])
    now = _side(new_frames, [*after.values()])
    tables = with_consistent_spelling(now.samples, now.troubled, old.samples, old.troubled)
    now_samples, now_troubled, old_samples, old_troubled = map(_typed, tables)
    return (
        Side(old_samples, old_troubled, old.runs),
        Side(now_samples, now_troubled, now.runs),
        notes,
    )


def paired_sides(given: Any) -> tuple[Side, Side]:
    """The two versions of one run, or of a DataFrame with a `version` column."""
    runs = [] if isinstance(given, pd.DataFrame) else _runs("base", given)
    paired = [run for run in runs if isinstance(run, PairedResults)]
    if len(paired) < len(runs):
        raise UsageError("compare needs a base run and a new one, or one run of `sweep --against`.")
    if len({run.meta.gpu.name for run in paired}) < len(paired):
        raise UsageError("There are several runs of one GPU. Compare one at a time.")
    frame = (
        stacked(run.both_versions.assign(gpu=run.meta.gpu.name) for run in paired)
        if paired
        else given
    )
    frame = frame.rename(columns=lambda n: "version" if values.normal(n) == "version" else n)
    if "version" not in frame:
        raise UsageError("One DataFrame needs a version column, of base and new. Or give two.")
    versions = frame["version"].astype(str).str.strip().str.lower()
    if not paired and set(versions) != {"base", "new"}:
        raise values.rejected("version", sorted(set(versions)), "base and new, and no other value")
    frame = with_later_axes(validated(frame.assign(version=versions), also=["version"]))
    frame = _typed(frame[frame["policy"] != CONTROL].astype({"policy": str}))
    base, new = (frame[frame["version"] == v].drop(columns="version") for v in ("base", "new"))
    none = _no_trouble(frame)
    troubled = _typed(stacked(map(_troubled, paired))) if paired else none
    return Side(base, none, []), Side(new, troubled, paired)


def _no_trouble(samples: pd.DataFrame) -> pd.DataFrame:
    return samples[[*cell_columns(samples), "policy"]][:0].assign(state="", cause="", reason="")


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with fixed column types, so that empty values match. CSV reads them as floats."""
    for name in cell_columns(frame):
        is_empty = frame[name].dtype.kind == "f" and frame[name].isna().all()
        dtype = COLUMN_TYPES.get(name, object if is_empty else None)
        if dtype:
            with suppress(TypeError, ValueError):
                frame = frame.astype({name: dtype})
    return frame


def _gathered(name: str, given: Any) -> tuple[list[pd.DataFrame], dict[str, Results]]:
    parts = list(given) if isinstance(given, list | tuple) else [given]
    if not parts:
        raise values.rejected(name, given, "at least one run")
    frames = [part for part in parts if isinstance(part, pd.DataFrame)]
    others = (part for part in parts if not isinstance(part, pd.DataFrame))
    return frames, {run.meta.id: run for part in others for run in _runs(name, part)}


def _side(frames: list[pd.DataFrame], runs: list[Results]) -> Side:
    # Use the GPU model's name, as runs that were loaded together may be labelled by their folders.
    frames = [*frames, *(run.tracked_samples.assign(gpu=run.meta.gpu.name) for run in runs)]

    pooled = []
    processes = 0
    for frame in map(validated, frames):
        frame = with_later_axes(frame)
        replicate, found = pd.factorize(frame["replicate"])
        controls = [name for name in frame["policy"].unique() if str(name).upper() == CONTROL]
        is_control = frame["policy"].isin(controls)
        pooled.append(frame.assign(replicate=replicate + processes)[~is_control])
        processes += len(found)
    samples = pd.concat(pooled, ignore_index=True)
    samples = samples.astype({"policy": str})
    troubled = [_troubled(run) for run in runs]
    return Side(samples, stacked(troubled) if runs else _no_trouble(samples), runs)


def _runs(name: str, part: object) -> Sequence[Results]:
    if isinstance(part, Run):
        return parts_of(part)
    if isinstance(part, str | PathLike):
        return [read(folder) for folder in runs_at(values.path(part))]
    raise values.rejected(name, part, "a Run, a run's folder, a DataFrame, or a list of those")


def _troubled(run: Results) -> pd.DataFrame:
    cells = run.tables.cells[run.tables.cells["status"] != "ok"].assign(gpu=run.meta.gpu.name)
    cells = cells[[*cell_columns(cells), "status", "cause", "reason"]]
    policies = pd.DataFrame({"policy": run.meta.method.policy})
    return cells.merge(policies, how="cross").rename(columns={"status": "state"})


def differences(before: Sequence[Metadata], after: Sequence[Metadata]) -> dict[str, str]:
    """Such as {"driver": "580.65 -> 590.10"}, for what both sides recorded."""
    old = _values(before)
    new = _values(after)
    return {
        name: f"{', '.join(old[name])} -> {', '.join(new[name])}"
        for name in old
        if name in new and set(old[name]) != set(new[name])
    }


def clock_changes(before: Sequence[Results], after: Sequence[Results]) -> dict[str, str]:
    """Such as {"SM clock": "1,980 -> 1,755 MHz"}."""
    if not before or not after:
        return {}
    sides = [pd.concat([run.tables.conditions for run in runs]) for runs in (before, after)]
    changes = {}
    for name, column in ("SM clock", "sm_clock_mhz"), ("memory clock", "memory_clock_mhz"):
        old, new = (side[column].astype(float).median() for side in sides)
        if abs(new - old) > _SAME_CLOCK * old:
            changes[name] = f"{old:,.0f} -> {new:,.0f} MHz"
    return changes


def _values(metas: Sequence[Metadata]) -> dict[str, dict[str, None]]:
    seen: dict[str, dict[str, None]] = {}
    later = (m.updated(gpu=r.gpu, packages=r.packages) for m in metas for r in m.resumed)
    for meta in (*metas, *later):
        for name, value in meta.environment().items():
            seen.setdefault(name, {})[value] = None
    return seen
