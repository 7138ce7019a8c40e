"""A run's tables, built from its measurements."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from policybench.model.axes import CELL_COLUMNS, COLUMN_TYPES, LATER_AXES
from policybench.model.measurement import Measurement
from policybench.model.metadata import Metadata
from policybench.model.symbols import readable_name
from policybench.model.values import shape_name
from policybench.store.evidence import placement_table, traces_table

_OUTCOME_TYPES = dict.fromkeys(("status", "cause", "reason"), "str")
_FACT_TYPES = {
    "blocks": "Int64",
    "occupancy": "Int64",
    "shared_bytes": "Int64",
    "dynamic_shared_bytes": "Int64",
    "registers": "Int64",
    "work": "float64",
    "sm_count": "Int64",
}
_CONDITION_TYPES = {
    "cell": "int64",
    "replicate": "int64",
    "throttled": "bool",
    "sm_clock_mhz": "Int64",
    "memory_clock_mhz": "Int64",
    "temperature_c": "Int64",
    "throttle_reasons": "string",
    "other_processes": "Int64",
    "lost_rounds": "Int64",
    "timing_s": "float64",
    "elapsed_s": "float64",
}


@dataclass(frozen=True, eq=False)
class Tables:
    """Each is stored as NAME.parquet."""

    cells: pd.DataFrame
    samples: pd.DataFrame
    conditions: pd.DataFrame
    placement: pd.DataFrame
    traces: pd.DataFrame
    own: Mapping[str, pd.DataFrame]
    """Those that only its kind of run has."""

    def by_name(self) -> dict[str, pd.DataFrame]:
        return {**{name: getattr(self, name) for name in COMMON_TABLES}, **self.own}

    def labelled(self, gpu: str) -> "Tables":
        tables = {n: t.assign(gpu=gpu) if "gpu" in t else t for n, t in self.by_name().items()}
        return Tables(**{name: tables.pop(name) for name in COMMON_TABLES}, own=tables)


COMMON_TABLES = tuple(each.name for each in fields(Tables) if each.name != "own")


def build_tables(
    meta: Metadata,
    planned: list[dict[str, Any]],
    measurements: Sequence[Measurement],
    own_tables: Mapping[str, Any],
) -> Tables:
    """`own` has the rows or the columns of the tables that only this kind of run has."""
    ordered = sorted(measurements, key=lambda m: (m.cell, m.replicate))
    timed = [measurement for measurement in ordered if measurement.orders]
    cells = _cells(meta, planned, ordered)
    conditions = [
        {"cell": m.cell, "replicate": m.replicate, "throttled": m.status == "throttled"}
        | m.conditions
        for m in timed
    ]
    samples = _samples(cells, list(meta.arms), timed)
    return Tables(
        cells,
        samples,
        _typed(conditions, _CONDITION_TYPES),
        placement_table(cells, timed),
        traces_table(cells, timed),
        {name: _own_table(meta, name, own_tables.get(name, [])) for name in meta.own_tables},
    )


def _own_table(meta: Metadata, name: str, rows: Any) -> pd.DataFrame:
    types = meta.own_tables[name]
    table = pd.DataFrame(rows)
    table = pd.DataFrame(columns=list(types)) if table.empty else table
    table = with_later_axes(table) if "kernel" in table else table
    table = table.assign(gpu=meta.gpu.name)[list(types)]
    return table.astype({column: dtype for column, dtype in types.items() if dtype})


def with_later_axes(frame: pd.DataFrame) -> pd.DataFrame:
    """Cells that were stored before an axis existed were, in effect, measured at its default."""
    for axis in LATER_AXES:
        if axis.name not in frame:
            before = CELL_COLUMNS[CELL_COLUMNS.index(axis.name) - 1]
            at = frame.columns.get_loc(before) + 1 if before in frame else len(frame.columns)
            frame = frame.copy(deep=False)
            frame.insert(at, axis.name, pd.Series(axis.when_absent, frame.index, axis.dtype))
    return frame


def _typed(rows: Sequence[Mapping[str, Any]], types: Mapping[str, str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def _cells(
    meta: Metadata, planned: list[dict[str, Any]], measurements: Sequence[Measurement]
) -> pd.DataFrame:
    by_cell = defaultdict(list)
    for measurement in measurements:
        by_cell[measurement.cell].append(measurement)
    outcomes = [_outcome(by_cell[row["cell"]], meta.method.replicates) for row in planned]
    facts = [next((m.facts for m in by_cell[row["cell"]] if m.facts), {}) for row in planned]
    cells = pd.DataFrame(planned, columns=["cell", *CELL_COLUMNS])
    cells = cells.astype({"cell": "int64", **COLUMN_TYPES})
    if cells.empty:
        cells = cells.astype({"kernel": str, "params": str, "cluster_size": "int64"})
    cells.insert(1, "gpu", meta.gpu.name)
    cells = pd.concat([cells, _typed(outcomes, _OUTCOME_TYPES), _typed(facts, _FACT_TYPES)], axis=1)
    warnings = (
        dict.fromkeys(w for m in by_cell[row["cell"]] for w in m.warnings) for row in planned
    )
    return cells.assign(
        unit=[meta.kernels[name].unit or "" for name in cells["kernel"]],
        **{
            key: [each.get(key, "") for each in facts]
            for key in ("grid_shape", "block_shape", "symbol")
        },
        warnings=pd.array(["\n".join(each) for each in warnings], "str"),
    )


def _outcome(measurements: Sequence[Measurement], replicates: int) -> dict[str, str]:
    last = next((m for m in measurements if m.ends_cell), None)
    if last:
        return {"status": last.status, "cause": last.cause, "reason": last.reason}
    if measurements and all(m.status == "throttled" for m in measurements):
        reason = "the GPU was throttled in every replicate"
        return {"status": "throttled", "cause": "throttled", "reason": reason}
    if len(measurements) < replicates:
        reason = f"{len(measurements)} of {replicates} replicates were measured"
        return {"status": "incomplete", "cause": "interrupted", "reason": reason}
    return {"status": "ok", "cause": "", "reason": ""}


def _samples(cells: pd.DataFrame, arms: list[str], timed: Sequence[Measurement]) -> pd.DataFrame:
    def joined(by_measurement: Iterable[list[list[Any]]], dtype: type) -> Any:
        return np.fromiter(chain.from_iterable(chain.from_iterable(by_measurement)), dtype)

    rounds = np.array([len(m.orders) for m in timed], np.int64)
    widths = np.fromiter((len(order) for m in timed for order in m.orders), np.int64)

    def for_each_sample(of_measurements: list[int]) -> Any:
        return np.repeat(np.repeat(np.array(of_measurements, np.int32), rounds), widths)

    cell = for_each_sample([m.cell for m in timed])
    samples = cells[["cell", "gpu", *CELL_COLUMNS]].take(cell).reset_index(drop=True)
    samples = samples.assign(
        policy=pd.Series(arms).array.take(joined((m.orders for m in timed), np.int64)),
        replicate=for_each_sample([m.replicate for m in timed]),
        round=np.repeat(_places_within(rounds), widths),
        position=_places_within(widths),
        time_us=joined([m.times_us for m in timed], np.float64),
    )
    if any(m.kernel_us for m in timed):
        alone = (m.kernel_us or [[np.nan] * len(order) for order in m.orders] for m in timed)
        samples["kernel_us"] = joined(alone, np.float64)
    if any(m.held_sms for m in timed):
        held = [sms for m in timed for sms in m.held_sms or [""] * len(m.orders)]
        samples["held_sms"] = pd.Categorical(held).repeat(widths)
    return samples


def _places_within(lengths: Any) -> Any:
    """0, 1, 2 and so on, starting again after each of those lengths."""
    starts = np.repeat(np.cumsum(lengths) - lengths, lengths)
    return (np.arange(len(starts)) - starts).astype(np.int32)


def launch_table(meta: Metadata, gpu: str) -> pd.DataFrame:
    rows = [
        {
            **vars(launch),
            "gpu": gpu,
            "kernel": name,
            "name": readable_name(launch.symbol),
            "cluster_shape": shape_name(launch.cluster) if launch.cluster else "",
            "policy": launch.policy if launch.cluster else "",
        }
        for name, record in meta.kernels.items()
        for launch in record.found_launches()
    ]
    where = ["gpu", "kernel", "params", "node", "count", "cluster_shape", "blocks", "block_size"]
    how = ["occupancy", "policy", "shared_bytes", "registers", "symbol", "name", "left_alone"]
    return pd.DataFrame(rows, columns=[*where, *how])
