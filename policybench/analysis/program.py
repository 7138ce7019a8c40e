"""What a watched program's cluster launches add up to."""

import math

import pandas as pd

from policybench.analysis.judges.watch import WatchedResults
from policybench.model.launches import Launch
from policybench.model.settings_text import with_node
from policybench.model.symbols import readable_name
from policybench.model.values import shape_name

GAINS, NEEDS_MORE, KEEPS, CANNOT_CARE, LEFT_ALONE = range(5)
_FEW_WAVES, _SMALL_TAIL, _MANY_IDLE = 4, 0.25, 0.05


def outcomes(results: WatchedResults, launches: tuple[Launch, ...], busy_us: float) -> pd.DataFrame:
    """A row for each launch shape, the costliest first. `share` is of all kernels' time."""
    changes = results.changes.set_index("params")
    # A launch may be made both in a graph and outside it. The one that took more time speaks.
    usual_modes = {
        (with_node("", each.node), "graph" if each.in_graphs_us > each.busy_us / 2 else "stream")
        for each in launches
    }
    verdicts = results.verdicts
    verdicts = verdicts[pd.MultiIndex.from_frame(verdicts[["params", "launch"]]).isin(usual_modes)]
    could_gain = (verdicts["verdict"] == "unclear") & ~(
        verdicts["ratio_low"] >= 1 - results.meta.method.threshold
    )
    is_open = could_gain.groupby(verdicts["params"]).any()

    def outcome(launch: Launch) -> int:
        tests = {
            GAINS: with_node("", launch.node) in changes.index,
            LEFT_ALONE: launch.left_alone,
            CANNOT_CARE: launch.occupancy == 1,
            NEEDS_MORE: is_open.get(with_node("", launch.node), True),
        }
        return next((name for name, holds in tests.items() if holds), KEEPS)

    table = pd.DataFrame(
        {
            "params": with_node("", launch.node),
            "name": readable_name(launch.symbol),
            "cluster": shape_name(launch.cluster or ()),
            "blocks": launch.blocks,
            "shared_bytes": launch.shared_bytes,
            "launches": launch.count,
            "mean_us": launch.busy_us / max(launch.count, 1),
            "share": launch.busy_us / busy_us,
            "outcome": outcome(launch),
            "left_alone": launch.left_alone,
            "waste": waste(launch, results.meta.gpu.sm_count),
        }
        for launch in launches
    )
    table = table.join(changes[["policy", "ratio", "ratio_low", "ratio_high"]], on="params")
    table = table.assign(saves=table["params"].map(results.savings))
    return table.sort_values("share", ascending=False, ignore_index=True)


def waste(launch: Launch, sm_count: int) -> str:
    """How its cluster size or grid loses a wave or leaves SMs idle, under its own policy."""
    size = math.prod(launch.cluster or ())
    if not (resident := (launch.resident_clusters or 0) * size) or not launch.occupancy:
        return ""
    blocks, slots = launch.blocks, sm_count * launch.occupancy
    waves, tail = -(-blocks // resident), (blocks - 1) % resident + 1
    fewer = f"{resident * (waves - 1):,} blocks would not"
    if -(-blocks // slots) < waves <= _FEW_WAVES:
        return f"loses a wave, as clusters of {size} fit {resident:,} of {slots:,} blocks; {fewer}"
    if 1 < waves <= _FEW_WAVES and tail <= _SMALL_TAIL * resident:
        return f"takes a wave for its last {tail:,} blocks; {fewer}"
    if (idle := sm_count - blocks) >= _MANY_IDLE * sm_count and blocks < resident:
        return f"leaves at least {idle} SMs idle; {resident:,} blocks would fill a wave"
    if blocks >= resident and resident <= (1 - _MANY_IDLE) * slots:
        unused = 1 - resident / slots
        return f"leaves {unused:.0%} of the SMs' room unused with any grid, in clusters of {size}"
    return ""
