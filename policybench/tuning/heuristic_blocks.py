"""A heuristic on a screen or a page: its gain, its tree, why it wins, and its code."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from policybench.analysis.parameters import column_of
from policybench.model.axes import BY_NAME
from policybench.model.values import counted
from policybench.report.chart import BLUE, GREY, RED, Chart, Mark, Scale
from policybench.report.presenters.base import Detail
from policybench.report.size_charts import Panels, SizedRows, as_blocks, two_sizes, winners
from policybench.report.text.blocks import Block
from policybench.tuning.heuristics.heuristic import Heuristic, fitted_of
from policybench.tuning.heuristics.tree import Node, passes
from policybench.tuning.judge import TunedResults

_MOST_REASONS = 2
_DROPPED = "Launches that won in the search failed or lost when they were timed afresh."


def heuristic_blocks(
    results: TunedResults, heuristic: Heuristic, detail: Detail
) -> Iterator[Block]:
    fitted, leaves = fitted_of(heuristic), heuristic.leaves
    gain, near, *caveats = heuristic.sentences()
    if leaves["keeps_present"].all():
        yield Block(f"Nothing to gain for {fitted.kernel}: keep the present launch.", "strong")
        searched = (each for each in results.meta.heuristics if each.kernel == fitted.kernel)
        was_dropped = any(leaf.launch for each in searched for _, leaf in each.tree.leaves())
        why = _DROPPED if was_dropped else "No other is clearly faster."
        yield Block(f"{why} {near.partition(' At its worst')[0]}")
        return
    is_unclear = heuristic.confirmed and heuristic.gain[1] <= 0
    lead = "No clear gain from this heuristic" if is_unclear else "Use this heuristic"
    lead = lead if heuristic.confirmed else "A heuristic"
    yield Block(f"{lead} for {fitted.kernel}. {gain}", "strong")
    yield Block(near)
    yield from (Block(text, "warning") for text in caveats)
    title = (
        f"Its {counted(len(leaves), 'launch')}, and the share of the present time that each saves"
    )
    yield Block(title if leaves["ratio"].notna().any() else "Its launches", table=_view(leaves))
    for place, (why, size) in enumerate(_reasons(results, heuristic).items()):
        yield Block(f"Why, at {size}: {why}", drop_priority=2 * bool(place))

    is_function = not results.meta.kernels[fitted.kernel].takes_shape
    forms = {"C++": heuristic.code("cpp"), "Python": heuristic.code("python")}
    forms = {"Python": forms["Python"]} if is_function else forms
    if detail != "screen":
        yield Block("To ship it, paste this into the launcher:")
        yield Block(next(iter(forms.values())), "code", forms=forms)
        charts = [winner_map(results, heuristic), gain_by_size(heuristic)]
        yield from (block for panels in charts if panels for block in as_blocks(panels))
        return
    saved = results.path and results.path / results.heuristic_file(fitted.kernel, is_function)
    if saved and saved.is_file():
        yield Block(f"To ship it, paste the function in {saved} into the launcher.")
    yield Block("`policybench show --all` has its code, and each size.", drop_priority=4)


def _view(leaves: pd.DataFrame) -> pd.DataFrame:
    choices = leaves.drop(columns=["sizes", "keeps_present", "share", "ratio"])
    is_new = ~leaves["keeps_present"]
    plain = {"blocks_per_sm": "max"}
    view = choices.astype(object).where(choices.notna(), "").map(str)
    view = view[[name for name in view if (view[name][is_new] != plain.get(name, "")).any()]]
    view.loc[~is_new, view.columns[-1]] = "as now"
    view = view.rename(columns=lambda name: (name in BY_NAME and BY_NAME[name].heading) or name)
    saves = [
        "" if pd.isna(ratio) else f"{1 - ratio:.0%}" for ratio in leaves["ratio"].where(is_new)
    ]
    view = pd.concat([leaves["sizes"].str.replace(" and ", ", "), view], axis=1).assign(saves=saves)
    return view.loc[:, (view != "").any()]


def _reasons(results: TunedResults, heuristic: Heuristic) -> dict[str, str]:
    """For the leaves that save most: each reason, and a size at which the leaf's launch won so."""
    reasons: dict[str, str] = {}
    leaves, rows = heuristic.leaves, results.public(results.winners)
    fitted = fitted_of(heuristic)
    rows = rows[(rows["kernel"] == fitted.kernel) & (rows["why"] != "")]
    if rows.empty:
        return reasons
    sizes = pd.DataFrame(
        {name: rows.get(column_of(name), rows.get(name)) for name in fitted.bounds}
    )
    paths = list(fitted.tree.leaves())
    savings = (leaves["share"] * (1 - leaves["ratio"])).nlargest(_MOST_REASONS)
    for number in savings.index[savings > 0]:
        path, leaf = paths[number]
        inside = rows[pd.Series(passes(path, sizes), rows.index)]
        for name, value in (leaf.launch or {}).items():
            column = name if name in BY_NAME else column_of(name)
            if column in inside and not isinstance(value, str):
                inside = inside[inside[column] == value]
        if len(inside):
            typical = inside.sort_values("ratio").index[len(inside) // 2]
            size = ", ".join(f"{name}={sizes[name][typical]}" for name in sizes)
            reasons.setdefault(inside["why"][typical], size)
    return reasons


def winner_map(
    results: TunedResults, heuristic: Heuristic, x: str | None = None, y: str | None = None
) -> Panels | None:
    """With the tree's boundaries. None if there is only one size."""
    fitted = fitted_of(heuristic)
    rows = results.launch_times
    rows = rows[rows["kernel"] == fitted.kernel].dropna(subset="time_us")
    # The search's times are rough, so another policy has to win by twice the threshold.
    is_plain = rows["policy"] == results.meta.method.baseline
    handicap = (1 + 2 * results.meta.method.threshold) ** ~is_plain
    rows = rows.assign(status=rows["outcome"], verdict="faster", time_us=rows["time_us"] * handicap)
    sized = SizedRows.of(rows.reset_index(drop=True), results.meta.kernels[fitted.kernel].tunable)
    if len(sized.sizes) < 2:
        return None
    x, y = two_sizes(sized.rows, sized.sizes, x, y)
    panels = winners(sized, x, y, most_panels=2)
    if len(sized.sizes) > 2:
        return panels
    charts = []
    for chart in panels.charts:
        box = {x: (chart.x.start, chart.x.end), y: (chart.y.start, chart.y.end)}
        marks = [*chart.marks, *_boundaries(fitted.tree, box)]
        caption = ". ".join(filter(None, [chart.caption, "Lines are the heuristic's boundaries."]))
        charts.append(replace(chart, marks=marks, caption=caption))
    return replace(panels, charts=charts)


def _boundaries(node: Node, box: dict[str, tuple[float, float]]) -> Iterator[Mark]:
    name = node.size if node.size in box else column_of(node.size)
    if node.low is None or node.high is None or isinstance(node.threshold, str):
        return
    at = node.threshold + 0.5 * isinstance(node.threshold, int)
    (left, right), (bottom, top) = {**box, name: (at, at)}.values()
    yield Mark("line", left, bottom, GREY, right, top, size=1.5)
    yield from _boundaries(node.low, {**box, name: (box[name][0], at)})
    yield from _boundaries(node.high, {**box, name: (at, box[name][1])})


def gain_by_size(heuristic: Heuristic, x: str | None = None) -> Panels | None:
    """Along each numeric size, or along `x`. None if there is no present launch."""
    rows, fitted = heuristic.by_size.dropna(subset="ratio"), fitted_of(heuristic)
    names = [n for n, ends in fitted.bounds.items() if not isinstance(ends[0], str)]
    charts = []
    for name in (name for name in names if len(rows) and x in (None, name)):
        scale = Scale.of_sizes(name, [*rows[name], *fitted.bounds[name]])
        marks = [Mark("line", scale.start, 0, GREY, scale.end, 0, size=1)]
        for row in rows.to_dict("records"):
            saved = 100 * (1 - row["ratio"])
            size = ", ".join(f"{each}={row[each]}" for each in fitted.bounds)
            colour = BLUE if saved > 0 else RED if saved < 0 else GREY
            marks.append(Mark("dot", row[name], saved, colour, title=f"{size}: {saved:.1f}%"))
        y = Scale.over("time saved, %", [-2.0, 2.0, *(mark.y for mark in marks)])
        charts.append(Chart("A dot is one size.", scale, y, marks))
    return Panels(charts, f"What the heuristic saves for {fitted.kernel}", 2) if charts else None
