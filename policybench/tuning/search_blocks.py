"""What `tune` searched: its launches by name, as a picture and as a table."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from policybench.model.axes import CHOICES, CONDITIONS, GRID_AXES
from policybench.model.policies import UNSET
from policybench.model.values import counted
from policybench.report.chart import Chart, Mark, dot, strip_chart
from policybench.report.labels import phrase, varying
from policybench.report.text.blocks import Block
from policybench.report.text.views import cell_view, numbers
from policybench.tuning.judge import TunedResults
from policybench.tuning.messages import FINALIST, LOST, OUTRANKED, UNTRIED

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


def search_charts(results: TunedResults) -> list[tuple[pd.DataFrame, Chart]]:
    """For each set of conditions, its candidates and their picture."""
    search = results.search
    found = []
    for _, rows in search.groupby(results.condition_sets(search)) if len(search) else ():
        timed = rows.assign(is_winner=_is_winner(results, rows)).dropna(subset="time_us")
        strips = dict[str, list[Mark]]()
        by_cluster = bool(shape_axes(results, rows.iloc[0]))
        for row in timed.sort_values("cluster_size", kind="stable").to_dict("records"):
            style = "faster" if row["is_winner"] else "slower" if row["present"] else "same"
            name = launch_name(results, {**row, "has_policy": True})
            label = phrase(row, ["cluster_shape"]) if by_cluster else row["policy"]
            title = f"{name}: {row['time_us']:.1f} us"
            size = 3 if style == "same" else 7
            strips.setdefault(label, []).append(dot(row["time_us"], style, title, size))
        caption = (
            f"The search for {setting_name(results, rows.iloc[0].to_dict())}. A dot is a "
            "candidate. The large blue one is the winner, and a large red one the present launch."
        )
        if strips:
            found.append((rows, strip_chart(caption, "time in the search, us", strips)))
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


def _blocks(results: TunedResults, row: Any) -> int | None:
    if pd.notna(row["grid"]):
        return row["grid"] * row["cluster_size"]
    return results.blocks_by_cell.get(row["cell"])


def _grid(results: TunedResults, row: Any) -> str:
    """In blocks wherever those are known, since a grid of two waves may need three."""
    blocks = _blocks(results, row)
    return counted(blocks, "block") if blocks else phrase(row, GRID_AXES)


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
    blocks = [_blocks(results, row) if shape else None for row in rows.to_dict("records")]
    view = view.assign(
        blocks=[f"{count:,}" if count else "" for count in blocks],
        waves=[
            f"{waves:g}" if shape and not count and pd.notna(waves) else ""
            for count, waves in zip(blocks, rows["waves"], strict=True)
        ],
        policy=rows["policy"],
        us=numbers(rows["time_us"], 1),
    )
    return view.loc[:, (view != "").any()]
