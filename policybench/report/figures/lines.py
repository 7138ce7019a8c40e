"""Time or throughput along one axis: a line for each policy, with its interval."""

import textwrap

import pandas as pd
from matplotlib.figure import Figure

from policybench.errors import UsageError
from policybench.model.axes import SHOWN_COLUMNS
from policybench.report.figures.panels import split
from policybench.report.figures.style import (
    legend,
    panels,
    policy_style,
    require_few_panels,
    styled,
)
from policybench.report.labels import phrase, title, value_label, varying, without_default_axes


@styled
def lines(rows: pd.DataFrame, x: str, y: str) -> Figure:
    rows = rows.dropna(subset=y)
    if rows.empty:
        raise UsageError(f"None of those cells has a {y}.")
    others = [
        axis for axis in ("gpu", *SHOWN_COLUMNS) if axis != x and (axis, x) != ("params", "kernel")
    ]
    changing = varying(rows, others)
    parts = split(rows, changing)
    require_few_panels(len(parts), changing)
    order = {"cluster_shape": ["cluster_size", x], "params": [], "kernel": [], "gpu": []}.get(
        x, [x]
    )
    ticks = list(dict.fromkeys(value_label(x, value) for value in rows.sort_values(order)[x]))

    fixed = [axis for axis in others if axis not in changing]
    heading = phrase(rows.iloc[0], without_default_axes(rows.iloc[0], fixed))
    comparable = "kernel" not in changing
    figure, axes = panels(len(parts), 3, (3.5, 2.7), heading, sharey=comparable)
    for panel, part in zip(axes, parts, strict=True):
        for policy, line in part.groupby("policy", sort=False):
            line = line.assign(
                at=[ticks.index(value_label(x, value)) for value in line[x]]
            ).sort_values("at")
            style = policy_style(str(policy))
            panel.plot(line["at"], line[y], label=policy, markersize=5, linewidth=1.3, **style)
            low, high = line["time_low_us"], line["time_high_us"]
            if y == "throughput":
                low, high = (
                    line[y] * line["time_us"] / bound for bound in (high, low.where(low > 0))
                )
            panel.fill_between(line["at"], low, high, color=style["color"], alpha=0.2, linewidth=0)
        slant = 30 if sum(map(len, ticks)) > 36 else 0
        panel.set_xticks(
            range(len(ticks)), ticks, rotation=slant, ha="right" if slant else "center"
        )
        panel.set_xlabel(title(x))
        panel.set_ylabel("time (µs)" if y == "time_us" else " or ".join(part["unit"].unique()))
        panel.set_title(textwrap.fill(phrase(part.iloc[0], changing), 48))
        panel.grid(axis="y", alpha=0.3)
    for panel in axes:
        panel.set_ylim(bottom=0)
    legend(figure, axes)
    return figure
