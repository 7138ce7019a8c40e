"""The samples of a cell, as a histogram for each policy. A second mode shows up in it."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from policybench.model.axes import SHOWN_COLUMNS
from policybench.report.figures.panels import require_few_panels, split
from policybench.report.figures.style import panels, policy_style, styled
from policybench.report.labels import phrase, varying, without_default_axes


@styled
def distribution(samples: pd.DataFrame) -> Figure:
    identity = ("gpu", *SHOWN_COLUMNS)
    changing = varying(samples, identity)
    parts = split(samples, changing)
    require_few_panels(len(parts), changing, most=12)
    title = phrase(
        samples.iloc[0],
        without_default_axes(samples.iloc[0], [a for a in identity if a not in changing]),
    )
    policies = sorted(samples["policy"].unique())
    figure, axes = panels(len(parts), 3, (4.2, 0.55 * len(policies) + 1.1), title)
    for number, (panel, part) in enumerate(zip(axes, parts, strict=True)):
        low = part["time_us"].min()
        high = part["time_us"].max()
        # No narrower than two ticks of the event clock, or gaps would look like modes.
        width = 0.064 * max(1, round((high - low) / 60 / 0.064))
        edges = np.arange(low - 0.016, high + width, width)
        for row, policy in enumerate(policies):
            times = part.loc[part["policy"] == policy, "time_us"]
            if len(times):
                counts = np.histogram(times, edges)[0]
                # The square root keeps a rare mode visible beside a common one.
                heights = row + 0.85 * np.sqrt(counts / counts.max())
                colour = policy_style(policy)["color"]
                panel.stairs(heights, edges, baseline=row, fill=True, color=colour, linewidth=0)
                panel.axhline(row, color="#cccccc", linewidth=0.6)
                panel.plot(times.mean(), row - 0.07, "^", color="black", markersize=5)
        names = policies if number % 3 == 0 else [""] * len(policies)
        panel.set_yticks(np.arange(len(policies)) + 0.35, names)
        panel.set(
            xlabel="time (µs)",
            ylim=(-0.2, len(policies)),
            title=textwrap.fill(phrase(part.iloc[0], changing), 48),
        )
        panel.tick_params(axis="y", length=0)
        panel.spines["left"].set_visible(False)
    figure.supxlabel("height: square root of the count     triangle: mean", size=8, color="#555555")
    return figure
