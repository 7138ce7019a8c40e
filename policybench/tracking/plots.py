"""Time over a history of runs: a panel for each GPU and kernel, a line for each cell and policy."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from policybench.api.run import StrPath
from policybench.errors import UsageError
from policybench.report.figures.panels import require_few_panels, split
from policybench.report.figures.style import (
    legend,
    panels,
    policy_style,
    styled,
)
from policybench.report.labels import short_gpu
from policybench.report.selection import selected
from policybench.tracking.history import History
from policybench.tracking.history import history as follow_runs

_MOST_STEP_LABELS = 4


@styled
def _trend(times: pd.DataFrame, steps: pd.DataFrame) -> Figure:
    parts = split(times, ["gpu", "kernel"])
    require_few_panels(len(parts), ["gpu", "kernel"], most=72)
    figure, axes = panels(
        len(parts), 3, (4.0, 2.6), "Time over runs: a line for each cell and policy"
    )
    for panel, part in zip(axes, parts, strict=True):
        order = ["run"] if part["run"].dtype == "category" else ["created", "run"]
        runs = part.drop_duplicates("run").sort_values(order)["run"].astype(str)
        number = pd.Series(np.arange(1, len(runs) + 1), runs.array)
        series = part.groupby("series")["time_us"]
        # Each series is divided by its first times, so that all cells share one scale.
        start = part["series"].map(series.head(3).groupby(part["series"]).median())
        points = pd.DataFrame(
            {"x": part["run"].map(number).astype(float), "y": part["time_us"] / start}
        )
        opacity = float(np.clip(12 / series.ngroups, 0.08, 0.9))
        for policy, of_policy in part.groupby("policy", observed=True):
            breaks = np.flatnonzero(np.diff(of_policy["series"])) + 1
            paths = np.split(points.loc[of_policy.index].to_numpy(), breaks)
            colour = policy_style(str(policy))["color"]
            panel.add_collection(
                LineCollection(paths, color=colour, alpha=opacity, linewidth=1, rasterized=True)
            )
            panel.plot([], [], color=colour, label=policy)
        here = steps[steps["series"].isin(part["series"].unique())].drop_duplicates("run")
        for step in here.itertuples():
            at = number[step.run] - 0.5
            panel.axvline(at, color="black", linestyle=":", linewidth=1)
            if len(here) <= _MOST_STEP_LABELS:
                label = f"driver {step.driver}" if "driver" in step.changed else step.commit[:8]
                panel.annotate(
                    label, (at, 1), (3, -9), ("data", "axes fraction"), "offset points", size=7
                )
        panel.set(
            xlim=(0.5, len(runs) + 0.5),
            xlabel="run, oldest first",
            ylabel="time / first runs' time",
        )
        panel.set_ylim(min(0.95, points["y"].min() - 0.01), max(1.05, points["y"].max() + 0.02))
        panel.set_title(f"{part['kernel'].iloc[0]}, {short_gpu(part['gpu'].iloc[0])}")
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    legend(figure, axes)
    return figure


def history(data: History | StrPath, **where: Any) -> Figure:
    """Each series over a folder of runs, or over what `policybench.history` returned."""
    if isinstance(data, pd.DataFrame):
        if not {"series", "run", "created"} <= set(data):
            raise UsageError("The history plot needs a folder of runs, or rows of History.times.")
        return _trend(selected(data, where), pd.DataFrame(columns=["series", "run"]))
    found = data if isinstance(data, History) else follow_runs(data)
    return _trend(selected(found.times, where), found.steps)
