"""What a run shows, in sentences: for `explain`, the HTML report and notebooks."""

from collections.abc import Iterator, Sequence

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
from policybench.report.text.views import cell_view

_LARGE_DIFFERENCE, _MOST_LISTED = 0.1, 3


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
    parts: Sequence[Results], rows: pd.DataFrame, cell: int | None
) -> Iterator[Block]:
    for part in parts:
        own, axes = rows[rows["gpu"] == part.gpu], distinguishing_axes(part.tables.cells)
        presenter = presenter_of(part)
        yield Block(short_gpu(part.gpu), "strong")
        if cell is not None:
            yield from (*presenter.cell_figures(cell), Block())
        if own.empty:
            yield Block("No policy was clearly faster or slower, so there is nothing to explain.")
        for row in own.to_dict("records"):
            result = f"{row['policy']} is {row['verdict']} ({row['ratio']:.2f})"
            yield from (
                Block(f"Cell {row['cell']}, {presenter.cell_name(row, axes)}: {result}"),
                Block(f"    {row['why']}"),
            )
        if cell is None and len(own):
            yield from (
                Block("Causes", table=cause_view(own)),
                Block(),
                Block(coverage_sentence(own)),
            )
        if cell is None:
            yield Block(presenter.baseline_sentence())


def prediction_screen(table: pd.DataFrame) -> Iterator[Block]:
    outlooks = {
        "likely": "The policy is likely to matter: one needs fewer waves.",
        "possibly": "The policy may matter: waves are equal, but SMs can be loaded differently.",
        "unlikely": "The policy is unlikely to matter.",
    }
    headings = {
        "policy": "policy",
        "resident_blocks": "fit at once",
        "waves": "waves",
        "last_wave_blocks": "last wave",
        "nearest_full_grid": "nearest full grid",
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
        launch = cell_view(own[:1], axes).iloc[0]
        rows.append(
            {
                "kernel": launch["kernel"],
                "safest": "any" if safe[-1] == "any" else best["policy"],
                "its worst": f"{best['worst']:.2f}",
                "safe": "yes" if best["safe"] else "no",
                "others' worst": f"{own['worst'].iloc[-1]:.2f}",
                **launch,
                "its worst is with": "" if best["safe"] else phrase(best, conditions),
            }
        )
    view, verdicts = pd.DataFrame(rows).fillna(""), pd.Series(safe)
    order = verdicts.map({"none": 0, "any": 2}).fillna(1).sort_values(kind="stable").index
    yield Block(prefix + _safety_sentence(verdicts, results.meta.method.threshold), "strong")
    shown = order if everything else order[:_MOST_LISTED]
    yield Block(
        "Time over the best policy's, in the worst condition"
        + (f" (first {len(shown)} launches)" if len(shown) < len(view) else ""),
        table=view.loc[shown],
        cells=[cells[row] for row in shown],
        spare=2,
    )
    yield Block(spare=4)


def _safety_sentence(safe_policies: pd.Series, threshold: float) -> str:
    """It takes the safe policies of each launch, in words."""
    words = {"any": "every policy", "none": "no policy"}
    (first, most), *rest = safe_policies.replace(words).value_counts().items()
    text = (
        f"{first} is safe (within {threshold * 100:g}% of the best under every condition) for "
        f"{most:,} of {counted(len(safe_policies), 'launch')}"
    )
    sentences = [text, *(f"for {count:,}, {name} is" for name, count in rest)]
    return " ".join(f"{each[0].upper()}{each[1:]}." for each in sentences)
