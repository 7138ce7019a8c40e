"""Where and when each block of a launch ran: SMs against time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from policybench.analysis.results import Results
from policybench.errors import UsageError
from policybench.report.figures.style import panels, policy_style, styled
from policybench.report.labels import distinguishing_axes, phrase

TRACED = "Tracing takes a kernel's source or PTX, and a grid of up to 50,000 blocks"


@styled
def placement(
    traces: pd.DataFrame, policies: Sequence[str], groups: Sequence[Sequence[int]], title: str
) -> Figure:
    groups = groups or [list(range(traces["sm"].max() + 1))]
    listed = [sm for group in groups for sm in group]
    row_of = {sm: row for row, sm in enumerate(dict.fromkeys([*listed, *traces["sm"].unique()]))}
    by_policy = [traces[traces["policy"] == policy].sort_values("start_us") for policy in policies]
    lanes = [_lanes(blocks) for blocks in by_policy]
    height = 1 / (max(each.max() for each in lanes) + 1)
    edges = np.cumsum([0, *map(len, groups)])

    figure, axes = panels(len(policies), 3, (4.6, 5.2), title, sharex=True, sharey=True)
    for panel, policy, blocks, lane in zip(axes, policies, by_policy, lanes, strict=True):
        top = blocks["sm"].map(row_of).to_numpy() + lane * height
        start = blocks["start_us"].to_numpy()
        end = blocks["end_us"].to_numpy()
        corners = np.stack([[start, top], [end, top], [end, top + height], [start, top + height]])
        boxes = corners.transpose(2, 0, 1)
        late = start > end.min()
        colour = policy_style(policy)["color"]
        for chosen, alpha in ((~late, 0.45), (late, 1.0)):
            panel.add_collection(
                PolyCollection(boxes[chosen], color=colour, alpha=alpha, linewidth=0)
            )
        panel.hlines(edges[1:-1], 0, traces["end_us"].max() * 1.02, color="black", linewidth=0.4)
        used = blocks["sm"].nunique()
        panel.set_title(f"{policy}: {end.max():.1f} µs on {used} of {len(row_of)} SMs")
        panel.set(xlabel="time since the first block started (µs)", ylim=(len(row_of), 0))
        panel.set_xlim(0, traces["end_us"].max() * 1.02)
    axes[0].set_yticks(
        [edge for edge, size in zip(edges, np.diff(edges), strict=False) if size > 3]
    )
    axes[0].set_ylabel("SMs, in the groups that can share a cluster")
    figure.supxlabel(
        "pale: the first wave     solid: started after a block had ended", size=8, color="#555555"
    )
    return figure


def _lanes(blocks: pd.DataFrame) -> np.ndarray:
    """For blocks in order of start: a lane within the SM's row, so that none hides another."""
    busy_until: dict[int, list[float]] = {}
    lanes = []
    for sm, start, end in zip(blocks["sm"], blocks["start_us"], blocks["end_us"], strict=True):
        ends = busy_until.setdefault(sm, [])
        lane = next((i for i, until in enumerate(ends) if until <= start), len(ends))
        ends[lane : lane + 1] = [end]
        lanes.append(lane)
    return np.array(lanes)


def placement_of(results: Results, cell: int) -> Figure:
    """The baseline beside the policy that differs most from it."""
    traces = results.tables.traces[results.tables.traces["cell"] == cell]
    if traces.empty:
        kept = ", ".join(map(str, sorted(results.tables.traces["cell"].unique())))
        fix = f"Choose from {kept}, or sweep that cell alone" if kept else TRACED
        raise UsageError(f"The run holds no trace of cell {cell}. {fix}.")
    others = results.verdicts[results.verdicts["cell"] == cell].sort_values(
        "ratio", key=lambda r: -np.log(r).abs()
    )
    policies = [results.meta.method.baseline, *others["policy"][:1]]
    title = phrase(
        results.tables.cells.set_index("cell").loc[cell],
        ["gpu", *distinguishing_axes(results.tables.cells)],
    )
    return placement(traces[traces["policy"].isin(policies)], policies, results.meta.sm_ids, title)


def most_affected_cell(results: Results) -> int:
    traced = results.verdicts[results.verdicts["cell"].isin(results.tables.traces["cell"])]
    if results.tables.traces.empty:
        raise UsageError(f"The run holds no traces. {TRACED}.")
    if traced.empty:
        return int(results.tables.traces["cell"].iloc[0])
    wins = traced[traced["verdict"] == "faster"]
    among = wins if len(wins) else traced
    return int(among.loc[(among["ratio"] - 1).abs().idxmax(), "cell"])
