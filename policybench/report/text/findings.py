"""What `predict` says, and which policy is safe on a shared GPU."""

from collections.abc import Iterator

import pandas as pd

from policybench.analysis.results import Results
from policybench.model.axes import CHOICES, CONDITIONS
from policybench.model.values import counted
from policybench.report.labels import (
    distinguishing_axes,
    phrase,
    varying,
    without_default_axes,
)
from policybench.report.text.blocks import Block
from policybench.report.text.views import cell_view

_MOST_LISTED = 3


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
    rows = []
    cells = []
    safe = []
    for _, of_launch in cases.groupby(["kernel", "params", *CHOICES], dropna=False, sort=False):
        of_launch = of_launch.sort_values(["safe", "worst"], ascending=[False, True])
        best = of_launch.iloc[0]
        may_be_safe = best["worst"] <= 1 + results.meta.method.threshold < best["worst_high"]
        safe.append(
            "any"
            if of_launch["safe"].all()
            else " or ".join(sorted(of_launch["policy"][of_launch["safe"]])) or "none"
        )
        cells.append(best["cell"])
        launch = cell_view(of_launch[:1], axes).iloc[0]
        rows.append(
            {
                "kernel": launch["kernel"],
                "safest": "any" if safe[-1] == "any" else best["policy"],
                "its worst": f"{best['worst']:.2f}",
                "safe": "yes" if best["safe"] else "unclear" if may_be_safe else "no",
                "others' worst": f"{of_launch['worst'].max():.2f}",
                **launch,
                "its worst is with": "" if best["safe"] else phrase(best, conditions),
            }
        )
    view = pd.DataFrame(rows).fillna("")
    verdicts = pd.Series(safe)
    order = verdicts.map({"none": 0, "any": 2}).fillna(1).sort_values(kind="stable").index
    yield Block(prefix + _safety_sentence(verdicts, results.meta.method.threshold), "strong")
    shown = order if everything else order[:_MOST_LISTED]
    yield Block(
        "Time over the best policy's, in the worst condition"
        + (f" (first {len(shown)} launches)" if len(shown) < len(view) else ""),
        table=view.loc[shown],
        cells=[cells[row] for row in shown],
        drop_priority=2,
    )
    yield Block(drop_priority=4)


def _safety_sentence(safe_policies: pd.Series, threshold: float) -> str:
    """It takes the safe policies of each launch, in words."""
    words = {"any": "every policy", "none": "no policy"}
    (first, most), *rest = safe_policies.replace(words).value_counts().items()
    text = (
        f"{first} is safe (clearly within {threshold * 100:g}% of the best under every condition) "
        f"for {most:,} of {counted(len(safe_policies), 'launch')}"
    )
    sentences = [text, *(f"for {count:,}, {name} is" for name, count in rest)]
    return " ".join(f"{each[0].upper()}{each[1:]}." for each in sentences)
