"""Why each policy won or lost, for `explain` and the report."""

from collections.abc import Iterator, Sequence

import pandas as pd

from policybench.analysis.explain import UNEXPLAINED
from policybench.analysis.results import Results
from policybench.model.values import counted
from policybench.report.labels import (
    distinguishing_axes,
    short_gpu,
)
from policybench.report.presenters.base import presenter_of
from policybench.report.text.blocks import Block

_LARGE_DIFFERENCE = 0.1
_LISTED = 8


def coverage_sentence(explanations: pd.DataFrame) -> str:
    known = explanations["cause"] != UNEXPLAINED
    large = (explanations["ratio"] - 1).abs() > _LARGE_DIFFERENCE
    text = f"The evidence accounts for {known.sum():,} of {counted(len(known), 'difference')}"
    if not large.any():
        return f"{text}."
    return (
        f"{text}, and {known[large].sum():,} of the {large.sum():,} over {_LARGE_DIFFERENCE:.0%}."
    )


def cause_view(explanations: pd.DataFrame) -> pd.DataFrame:
    """How often each cause made each policy win or lose, and by how much."""
    groups = explanations.groupby(["policy", "verdict", "cause"])["ratio"]
    table = groups.agg(cells="size", median="median", low="min", high="max").reset_index()
    table = table.sort_values(["policy", "verdict", "cells"], ascending=[True, True, False])
    return table[["policy", "verdict", "cause", "cells"]].assign(
        **{"median ratio": table["median"].map("{:.2f}".format)},
        range=[
            f"{low:.2f}-{high:.2f}" for low, high in zip(table["low"], table["high"], strict=True)
        ],
    )


def explanation_screen(
    parts: Sequence[Results], rows: pd.DataFrame, cell: int | None, everything: bool
) -> Iterator[Block]:
    for part in parts:
        of_gpu = rows[rows["gpu"] == part.gpu]
        axes = distinguishing_axes(part.tables.cells)
        presenter = presenter_of(part)
        yield Block(short_gpu(part.gpu), "strong")
        if cell is not None:
            yield from presenter.cell_figures(cell)
            yield Block()
        if of_gpu.empty:
            yield Block("No policy was clearly faster or slower, so there is nothing to explain.")
        listed = of_gpu if everything else of_gpu.head(_LISTED)
        for row in listed.to_dict("records"):
            result = f"{row['policy']} is {row['verdict']} ({row['ratio']:.2f})"
            yield Block(f"Cell {row['cell']}, {presenter.cell_name(row, axes)}: {result}")
            yield Block(f"    {row['why']}")
        if len(listed) < len(of_gpu):
            yield Block(f"... and {len(of_gpu) - len(listed):,} smaller ones, which --all lists.")
        if cell is None and len(of_gpu):
            yield Block("Causes", table=cause_view(of_gpu))
            yield Block()
            yield Block(coverage_sentence(of_gpu))
        if cell is None:
            yield Block(presenter.trust()[-1])
