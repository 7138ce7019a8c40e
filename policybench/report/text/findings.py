"""What a run shows, in sentences: for `explain`, the HTML report and notebooks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from policybench.analysis.explain import UNEXPLAINED
from policybench.analysis.results import Results
from policybench.model.axes import CHOICES, CONDITIONS
from policybench.model.values import counted
from policybench.report.labels import (
    distinguishing_axes,
    phrase,
    short_gpu,
    varying,
    without_default_axes,
)
from policybench.report.presenters.base import presenter_of
from policybench.report.text.blocks import Block
from policybench.report.text.views import cell_view, verdict_view

_LARGE_DIFFERENCE, _MOST_LISTED = 0.1, 3


def coverage_sentence(explanations: pd.DataFrame) -> str:
    known = explanations["cause"] != UNEXPLAINED
    large = (explanations["ratio"] - 1).abs() > _LARGE_DIFFERENCE
    return (
        f"The evidence accounts for {known[large].sum():,} of the {large.sum():,} differences "
        f"over {_LARGE_DIFFERENCE:.0%}, and {known.sum():,} of all {len(known):,}."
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
    parts: Sequence[Results], rows: pd.DataFrame, cell: int | None
) -> Iterator[Block]:
    for part in parts:
        own, axes = rows[rows["gpu"] == part.gpu], distinguishing_axes(part.tables.cells)
        yield Block(short_gpu(part.gpu), "strong")
        if cell is not None:
            asked = part.summary[part.summary["cell"] == cell]
            view = verdict_view(asked, axes).assign(verdict=asked["verdict"] + asked["reason"])
            yield from (Block(f"Cell {cell}", table=view), Block())
        if own.empty:
            yield Block("No policy was clearly faster or slower, so there is nothing to explain.")
        for row in own.to_dict("records"):
            result = f"{row['policy']} is {row['verdict']} ({row['ratio']:.2f})"
            yield from (
                Block(f"Cell {row['cell']}, {phrase(row, axes)}: {result}"),
                Block(f"    {row['why']}"),
            )
        if cell is None and len(own):
            yield from (
                Block("Causes", table=cause_view(own)),
                Block(),
                Block(coverage_sentence(own)),
            )
        if cell is None:
            yield Block(presenter_of(part).baseline_sentence())


def prediction_screen(table: pd.DataFrame) -> Iterator[Block]:
    outlooks = {
        "likely": "The policy is likely to matter: one needs fewer waves.",
        "possibly": "The policy may matter: waves are equal, but SMs can be loaded differently.",
        "unlikely": "The policy is unlikely to matter.",
    }
    headings = {
        "policy": "policy",
        "resident_blocks": "resident blocks",
        "waves": "waves",
        "last_wave_blocks": "in the last wave",
        "nearest_full_grid": "nearest grid of full waves",
    }
    if (table["fewest_resident_blocks"] < table["most_resident_blocks"]).any():
        headings |= {"fewest_resident_blocks": "at least", "most_resident_blocks": "at most"}
    launch = ["cluster_size", "blocks_per_sm", "blocks", "neighbour", "sms"]
    for (size, occupancy, blocks, *_), rows in table.groupby(launch, sort=False, dropna=False):
        view = rows[list(headings)].astype("string").fillna("none fits").rename(columns=headings)
        setting = phrase(rows.iloc[0], without_default_axes(rows.iloc[0], launch[3:]))
        title = f"{blocks:,} blocks in clusters of {size}, at {occupancy} per SM"
        yield Block(", ".join(filter(None, [title, setting])), table=view)
        yield Block(outlooks[rows["matters"].iloc[0]])
        if occupancy > (most := rows["occupancy"].iloc[0]):
            yield Block(f"An SM holds at most {most} blocks of a cluster launch.")


def safety_screen(results: Results, everything: bool, prefix: str = "") -> Iterator[Block]:
    """For each launch, the policy whose worst case is least bad, and where that case is."""
    cases = results.worst_cases
    if not (cases["conditions"] > 1).any() or cases["policy"].nunique() < 2:
        return
    conditions = varying(results.summary, CONDITIONS)
    axes = [axis for axis in distinguishing_axes(results.summary) if axis not in CONDITIONS]
    rows, cells, safe = [], [], []
    for _, own in cases.groupby(["kernel", "params", *CHOICES], dropna=False, sort=False):
        own = own.sort_values("worst", kind="stable")
        best = own.iloc[0]
        safe.append(
            "any"
            if own["safe"].all()
            else " or ".join(sorted(own["policy"][own["safe"]])) or "none"
        )
        cells.append(best["cell"])
        rows.append(
            {
                **cell_view(own[:1], axes).iloc[0],
                "safest": "any" if safe[-1] == "any" else best["policy"],
                "its worst": f"{best['worst']:.2f}",
                "others' worst": f"{own['worst'].iloc[-1]:.2f}",
                "its worst is with": "" if best["safe"] else phrase(best, conditions),
            }
        )
    view, verdicts = pd.DataFrame(rows).fillna(""), pd.Series(safe)
    counts = "; ".join(f"{name} for {count:,}" for name, count in verdicts.value_counts().items())
    yield Block(spare=4)
    yield Block(f"{prefix}Safe throughout, of {counted(len(view), 'launch')}: {counts}.", "strong")
    order = verdicts.map({"none": 0, "any": 2}).fillna(1).sort_values(kind="stable").index

    def listing(count: int) -> Block:
        title = (
            "A policy is safe if no condition makes it clearly slower than the best policy. Its "
            "worst is its time over the best policy's, under the condition where that is highest"
            f"{f' (first {count})' if count < len(view) else ''}."
        )
        return Block(title, table=view.loc[order[:count]], cells=[cells[r] for r in order[:count]])

    yield replace(listing(len(view) if everything else _MOST_LISTED), spare=2, instead=[listing(1)])
