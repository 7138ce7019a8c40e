"""What a watched program's launches add up to: by shape, by kernel, and what is still open."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from policybench.model.settings_text import with_node
from policybench.model.values import shape_name
from policybench.programs.watch.judge import WatchedResults

GAINS, NEEDS_MORE, KEEPS = "gains", "needs more launches", "best as it is"
ONE_PER_SM, LEFT_ALONE, NO_CLUSTERS = "one block per SM", "left alone", "no clusters"
_LAUNCHES_FOR_A_VERDICT = {"kernel": 20, "events": 400}
_MOST_TIMES_LONGER = 1000


def shapes(results: WatchedResults) -> pd.DataFrame:
    """A row for each shape of cluster launch, the costliest first, with the figures of its band.

    `share` is of all kernels' time.
    """
    (record,) = results.meta.kernels.values()
    launches = record.found_launches()
    table = pd.DataFrame(
        {
            "launch": launches,
            "params": pd.Series([with_node("", launch.node) for launch in launches], dtype=object),
            "cluster": [shape_name(launch.cluster or ()) for launch in launches],
        }
        | {
            name: [getattr(launch, name) for launch in launches]
            for name in ("symbol", "blocks", "shared_bytes", "count", "busy_us", "left_alone")
        }
    )
    # A launch may be made both in a graph and outside it. The one with more launches speaks.
    cells = results.along_grids.sort_values("launches").drop_duplicates("params", keep="last")
    bands = results.bands[["policy", "verdict", "ratio", "ratio_low", "ratio_high"]]
    table = table.join(cells.set_index("params")[["band", "base_us"]], on="params")
    table = table.join(bands, on="band")
    is_settled = table["verdict"].isin(["same", "slower"]) | (
        table["ratio_low"] >= 1 - results.meta.method.threshold
    )
    tests = {
        GAINS: table["verdict"] == "faster",
        LEFT_ALONE: table["left_alone"] != "",
        ONE_PER_SM: np.array([launch.occupancy == 1 for launch in launches], bool),
        KEEPS: is_settled,
    }
    return table.assign(
        outcome=np.select([*tests.values()], [*tests], NEEDS_MORE),
        share=table["busy_us"] / results.meta.program.busy_us,
        base_us=table["base_us"].fillna(table["busy_us"] / table["count"].clip(lower=1)),
    ).sort_values("share", ascending=False, ignore_index=True)


def kernels(results: WatchedResults, by_shape: pd.DataFrame) -> pd.DataFrame:
    """A row for each kernel, with clusters or without, the costliest first.

    Its `outcome` is that of most of its time, unless some of its shapes gain.
    """
    program = results.meta.program
    plain = [(k.symbol, k.launches, k.time_us, NO_CLUSTERS) for k in program.plain_kernels]
    columns = ["symbol", "count", "busy_us", "outcome"]
    rows = pd.DataFrame([*by_shape[columns].itertuples(index=False), *plain], columns=columns)
    rows = rows.groupby(["symbol", "outcome"], as_index=False).sum()
    rows = rows.assign(gains=rows["outcome"] == GAINS).sort_values(["gains", "busy_us"])
    table = rows.groupby("symbol").agg({"count": "sum", "busy_us": "sum", "outcome": "last"})
    table = table.assign(share=table["busy_us"] / program.busy_us)
    return table.sort_values("share", ascending=False).reset_index()


@dataclass(frozen=True)
class StillOpen:
    """The shapes that need more launches."""

    at_stake: float
    """The most that they could yet save, as a share of all kernels' time."""
    times_longer: int
    """For how much longer to watch, to settle about half of that."""


def still_open(results: WatchedResults, by_shape: pd.DataFrame) -> StillOpen:
    rows = by_shape[by_shape["outcome"] == NEEDS_MORE]
    stakes = rows["share"] * (1 - rows["ratio_low"]).clip(0, 1).fillna(1)
    if not stakes.sum() > 0:
        return StillOpen(0, 1)
    threshold = results.meta.method.threshold
    by_events = (results.tables.own["windows"]["timed_by"] == "events").any()
    wanted = _LAUNCHES_FOR_A_VERDICT["events" if by_events else "kernel"]
    # An interval narrows with the root of the launches, and has to clear the threshold.
    distance = (rows["ratio"] - (1 - threshold)).abs().clip(lower=max(threshold, 0.01))
    factors = ((rows["ratio_high"] - rows["ratio"]) / distance) ** 2
    factors = factors.fillna(wanted / rows["count"].clip(lower=1)).sort_values()
    median = factors[stakes[factors.index].cumsum() >= stakes.sum() / 2].iloc[0]
    rounded = float(f"{math.ceil(min(median, _MOST_TIMES_LONGER)):.1g}")
    return StillOpen(stakes.sum(), max(2, int(rounded)))
