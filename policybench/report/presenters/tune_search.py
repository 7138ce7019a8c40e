"""What `tune` searched: its launches by name, as a picture and as a table."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from policybench.analysis.judges.tune import TunedResults
from policybench.model.axes import CHOICES, CONDITIONS, GRID_AXES
from policybench.model.policies import UNSET
from policybench.model.search import FINALIST, LOST, OUTRANKED, UNTRIED
from policybench.model.values import counted
from policybench.report.labels import phrase, varying
from policybench.report.text.blocks import Block
from policybench.report.text.dot_chart import Dot, DotChart
from policybench.report.text.views import cell_view, numbers

_MOST_SETS, _MOST_ROWS = 6, 200
OUTCOMES = {
    FINALIST: "reached the final",
    LOST: "clearly lost",
    OUTRANKED: "were close, but outranked",
    "skipped": "cannot launch",
    "failed": "failed",
    UNTRIED: "were not tried",
}


def search_blocks(results: TunedResults) -> Iterator[Block]:
    for rows, chart in search_charts(results)[:_MOST_SETS]:
        yield Block(chart=chart)
        outcomes = rows["outcome"].astype(str).mask(rows["present"], "present")
        rows = rows.assign(outcome=outcomes.mask(_is_winner(results, rows), "winner"))
        rows = rows.assign(is_other=~rows["outcome"].isin(["winner", "present"]))
        quickest = rows.sort_values(["is_other", "time_us"]).drop_duplicates(["params", *CHOICES])
        shown = quickest.head(_MOST_ROWS).assign(has_policy=True)
        view = launch_view(results, shown).assign(outcome=shown["outcome"])
        view = view[["us", "outcome", *view.columns.drop(["us", "outcome"])]]
        title = f"{len(shown):,} of {counted(len(quickest), 'launch')}, with their rough times"
        yield Block(
            f"What was searched for {setting_name(results, rows.iloc[0].to_dict())}",
            inside=[Block(title, table=view)],
        )


def search_charts(results: TunedResults) -> list[tuple[pd.DataFrame, DotChart]]:
    """For each set of conditions, its candidates and their picture."""
    search, found = results.search, []
    for _, rows in search.groupby(results.condition_sets(search)) if len(search) else ():
        timed = rows.assign(is_winner=_is_winner(results, rows)).dropna(subset="time_us")
        strips = dict[str, list[Dot]]()
        by_cluster = bool(shape_axes(results, rows.iloc[0]))
        for row in timed.sort_values("cluster_size", kind="stable").to_dict("records"):
            style = "faster" if row["is_winner"] else "slower" if row["present"] else "same"
            name = launch_name(results, {**row, "has_policy": True})
            label = phrase(row, ["cluster_shape"]) if by_cluster else row["policy"]
            dot = Dot(row["time_us"], style, f"{name}: {row['time_us']:.1f} us", style != "same")
            strips.setdefault(label, []).append(dot)
        caption = (
            f"The search for {setting_name(results, rows.iloc[0].to_dict())}. A dot is a "
            "candidate. The large blue one is the winner, and a large red one the present launch."
        )
        in_order = [(k, sorted(dots, key=lambda dot: dot.is_large)) for k, dots in strips.items()]
        if strips:
            found.append((rows, DotChart(caption, "time in the search, us", in_order)))
    return found


def _is_winner(results: TunedResults, rows: pd.DataFrame) -> pd.Series:
    policies = results.winners.set_index("cell")["policy"].astype(str)
    return (rows["cell"].map(policies) == rows["policy"].astype(str)).fillna(False)


def setting_name(results: TunedResults, row: dict[str, Any]) -> str:
    problem = results.settings(row["kernel"], row["params"], tunable=False)
    conditions = phrase(row, varying(results.search, CONDITIONS))
    inside = ", ".join(filter(None, [problem, conditions]))
    return f"{row['kernel']} ({inside})" if inside else row["kernel"]


def shape_axes(results: TunedResults, row: Any) -> tuple[str, ...]:
    return CHOICES if results.meta.kernels[row["kernel"]].takes_shape else ()


def _policy(row: Any) -> str:
    if not row["has_policy"]:
        return ""
    return "its own policy" if row["policy"] == UNSET else row["policy"]


def _grid(results: TunedResults, row: Any) -> str:
    """In blocks wherever those are known, since a grid of two waves may need three."""
    if pd.notna(row["grid"]):
        return counted(row["grid"] * row["cluster_size"], "block")
    if blocks := results.blocks_by_cell.get(row["cell"]):
        return counted(blocks, "block")
    return phrase(row, GRID_AXES)


def launch_name(results: TunedResults, row: dict[str, Any]) -> str:
    tuned = results.settings(row["kernel"], row["params"], tunable=True)
    axes = shape_axes(results, row)
    others = [axis for axis in axes if axis not in GRID_AXES]
    shape = ", ".join(filter(None, [phrase(row, others), _grid(results, row) if axes else ""]))
    return ", ".join(filter(None, [tuned, shape, _policy(row)])) or "as it is"


def launch_view(results: TunedResults, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(
        params=[results.settings(r.kernel, r.params, True) for r in rows.itertuples()]
    )
    rows = rows.assign(policy=[_policy(row) for row in rows.to_dict("records")])
    shape = shape_axes(results, rows.iloc[0])
    view = cell_view(rows, ["params", *(axis for axis in shape if axis not in GRID_AXES)])
    view = view.assign(
        grid=[_grid(results, row) if shape else "" for row in rows.to_dict("records")],
        policy=rows["policy"],
        us=numbers(rows["time_us"], 1),
    )
    return view.loc[:, (view != "").any()]
