"""The tables that say where the blocks went."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from policybench.model.measurement import KEPT_TRACES, Measurement, means_us, unpack_trace

_TRACED = (
    *("sms_used", "most_blocks_on_one_sm", "doubled_up", "idle_tail", "first_wave_blocks"),
    *("last_start_us", "mean_block_us", "longest_block_us", "busiest_sm_us", "span_us"),
)
_PLACEMENT_TYPES = {
    "cell": "int64",
    "policy": str,
    "resident_clusters": "Int64",
    **dict.fromkeys(_TRACED, "float64"),
}
_TRACE_TYPES = {
    "cell": "int32",
    "policy": str,
    "block": "int32",
    "sm": "int16",
    "start_us": "float64",
    "end_us": "float64",
}


def placement_table(cells: pd.DataFrame, timed: Sequence[Measurement]) -> pd.DataFrame:
    rows = [{"cell": m.cell, **record} for m in timed for record in m.placement]
    table = pd.DataFrame(rows, columns=list(_PLACEMENT_TYPES)).astype(_PLACEMENT_TYPES)
    placed = cells.take(table["cell"]).reset_index(drop=True)
    table.insert(3, "resident_blocks", table["resident_clusters"] * placed["cluster_size"])
    table.insert(4, "waves_needed", -(-placed["blocks"] // table["resident_blocks"]))
    return table


def traces_table(cells: pd.DataFrame, timed: Sequence[Measurement]) -> pd.DataFrame:
    kept = _most_affected(cells, timed)
    records = [(m.cell, record) for m in timed if m.cell in kept for record in m.placement]
    traces = [unpack_trace(record["trace"]) for _, record in records]
    sm, start_ns, end_ns = np.concatenate([np.empty((0, 3), np.int64), *traces]).T
    launches = pd.DataFrame(
        [(cell, r["policy"]) for cell, r in records], columns=["cell", "policy"]
    )
    table = launches.loc[launches.index.repeat([len(trace) for trace in traces])]
    table = table.assign(
        block=table.groupby(level=0).cumcount(),
        sm=sm,
        start_us=start_ns / 1000,
        end_us=end_ns / 1000,
    )
    return table.reset_index(drop=True).astype(_TRACE_TYPES)


def _most_affected(cells: pd.DataFrame, timed: Sequence[Measurement]) -> set[int]:
    """The cells whose arms differ most, taken in turn from the wins and losses of each kernel."""
    traced = {m.cell for m in timed if m.placement and "trace" in m.placement[0]}
    totals: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(1))
    for m in (m for m in timed if m.cell in traced):
        totals[m.cell] = totals[m.cell] + means_us(m.orders, m.times_us)
    spread = {cell: total.max() / total.min() for cell, total in totals.items()}
    taken: dict[tuple[str, bool], int] = defaultdict(int)
    turn = {}
    for cell in sorted(spread, key=spread.__getitem__, reverse=True):
        # The last arm is the control, which repeats the baseline.
        is_loss = bool(totals[cell][-1] < totals[cell].mean())
        kind = (cells["kernel"].iloc[cell], is_loss)
        turn[cell] = taken[kind] = taken[kind] + 1
    return set(sorted(turn, key=turn.__getitem__)[:KEPT_TRACES])
