"""The placement chart of a stored cell, which draws on several of a run's tables."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from policybench.errors import UsageError
from policybench.report.figures.placement import placement
from policybench.report.labels import phrase, telling_axes

if TYPE_CHECKING:
    from policybench.run import Run


def placement_of(run: "Run", cell: int) -> Figure:
    """The baseline beside the policy that differs most from it."""
    traces = run.traces[run.traces["cell"] == cell]
    if traces.empty:
        kept = ", ".join(map(str, sorted(run.traces["cell"].unique())))
        fix = (
            f"Choose from {kept}, or sweep that cell alone"
            if kept
            else "Only built-in kernels are traced"
        )
        raise UsageError(f"The run holds no trace of cell {cell}. {fix}.")
    others = run.verdicts[run.verdicts["cell"] == cell].sort_values(
        "ratio", key=lambda r: -(r - 1).abs()
    )
    policies = [run.meta["spec"]["baseline"], *others["policy"][:1]]
    title = phrase(run.cells.set_index("cell").loc[cell], ["gpu", *telling_axes(run.cells)])
    return placement(
        traces[traces["policy"].isin(policies)], policies, run.meta.get("sm_ids", []), title
    )


def most_telling_cell(run: "Run") -> int:
    traced = run.verdicts[run.verdicts["cell"].isin(run.traces["cell"])]
    if run.traces.empty:
        raise UsageError("The run holds no traces. Only built-in kernels are traced.")
    if traced.empty:
        return int(run.traces["cell"].iloc[0])
    wins = traced[traced["verdict"] == "faster"]
    among = wins if len(wins) else traced
    return int(among.loc[(among["ratio"] - 1).abs().idxmax(), "cell"])
