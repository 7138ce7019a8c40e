"""Charts along a problem size or an axis, and the map of winners over two sizes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from policybench.analysis.parameters import column_of, parameter_names, with_parameters
from policybench.analysis.results import Results, stacked
from policybench.errors import UsageError
from policybench.model import values
from policybench.model.axes import CHOICES, CONDITIONS
from policybench.model.settings_text import NODE, parse_settings
from policybench.report.chart import GREY, PALETTE, Chart, Mark, Scale, policy_colour
from policybench.report.figures.panels import require_few_panels
from policybench.report.labels import phrase, title, value_label, varying, without_default_axes
from policybench.report.text.blocks import Block

_FEWEST_SIZES = 5  # with fewer, each gets a heatmap
_MOST_DOTS = 64  # on a line


@dataclass(frozen=True, eq=False)
class Panels:
    charts: list[Chart]
    title: str
    columns: int
    note: str = ""
    """What is left out, and how to choose."""


@dataclass(frozen=True, eq=False)
class SizedRows:
    """Rows of a summary, with their columns sorted into sizes and choices."""

    rows: pd.DataFrame
    sizes: list[str]
    """The parameters that are not tunable, and that vary."""
    choices: list[str]
    """Those that vary at one size. The others follow the size, or are constant."""

    @classmethod
    def of(cls, summary: pd.DataFrame, tunable: Collection[str] = ()) -> "SizedRows":
        names = parameter_names(summary)
        nodes = summary["params"].map(lambda text: parse_settings(text).get(NODE, ""))
        rows = with_parameters(summary).assign(**{NODE: nodes})
        sizes = varying(rows, [column_of(name) for name in names if name not in tunable])
        candidates = [*(column_of(n) for n in names if n in tunable), NODE, *CHOICES, "policy"]
        at_one_size = rows.groupby(["gpu", "kernel", *CONDITIONS, *sizes], dropna=False)
        counts = at_one_size[candidates].nunique(dropna=False).max()
        return cls(rows, sizes, [name for name in candidates if counts[name] > 1] or ["policy"])


def along(sized: SizedRows, x: str, y: str, most_panels: int = 12) -> Panels:
    """Along a size there is a line for each choice, and along an axis one for each policy."""
    rows = sized.rows.dropna(subset=[y] if x in CHOICES else [x, y])
    if rows.empty:
        raise UsageError(f"None of those cells has a {y}.")
    is_size = x in sized.sizes
    in_lines = sized.choices if is_size else ["policy"]
    in_panels = ["kernel", *sized.sizes, *sized.choices, *CONDITIONS, "gpu"]
    if x == "kernel":
        in_panels = [name for name in in_panels if name not in sized.sizes]
    in_panels = [name for name in in_panels if name not in (x, *in_lines)]
    groups, note = _panels(rows, in_panels, most_panels if is_size else None)

    rows = pd.concat(groups)
    scale, places = _scale(rows, x)
    rows = rows.assign(place=places, line=_names(rows, in_lines))
    usual = rows.groupby("line", sort=False)["time_us"].apply(lambda times: np.log(times).mean())
    lines = usual.index[usual.rank(method="first") <= len(PALETTE)]
    if len(lines) < len(usual):
        note += (
            f" The quickest {len(lines)} of {len(usual)} lines: choose by {', '.join(in_lines)}."
        )
    colours = dict(zip(lines, PALETTE, strict=False))
    if in_lines == ["policy"]:
        colours = {policy: policy_colour(policy) for policy in lines}

    charts = []
    for group in groups:
        panel = rows.loc[group.index]
        panel = panel[panel["line"].isin(lines)].sort_values("place")
        marks = [
            mark
            for name, line in panel.groupby("line", sort=False)
            for mark in _line_marks(line, y, colours[name])
        ]
        like = rows[rows["kernel"] == group["kernel"].iloc[0]] if x != "kernel" else rows
        y_scale = _y_scale(like, y, is_log=scale.is_log and y == "time_us")
        caption = phrase(group.iloc[0], varying(rows, in_panels))
        charts.append(Chart(caption, scale, y_scale, marks, colours))
    return Panels(charts, _title(rows, [*in_panels, *CHOICES]), _columns(rows), note.strip())


def winners(sized: SizedRows, x: str, y: str, most_panels: int = 12) -> Panels:
    """A policy other than the baseline wins only where it is clearly faster."""
    rows = sized.rows.dropna(subset=[x, y, "time_us"])
    rows = rows[(rows["status"] != "failed") & rows["verdict"].isin(["baseline", "faster"])]
    if rows.empty:
        raise UsageError(f"No cell has a time, a {x} and a {y}.")
    others = [size for size in sized.sizes if size not in (x, y)]
    in_panels = ["kernel", *others, *CONDITIONS, "gpu"]
    best = rows.sort_values("time_us").drop_duplicates([*in_panels, x, y]).sort_index()
    groups, note = _panels(best, in_panels, most_panels)
    launches = _names(best, sized.choices)
    names = launches.value_counts().index[: len(PALETTE)]
    colours = dict(zip(sorted(names), PALETTE, strict=False))
    (x_scale, xs), (y_scale, ys) = _scale(best, x), _scale(best, y)
    if len(names) < launches.nunique():
        colours["another launch"] = GREY
    charts = []
    for group in groups:
        size = 6 if len(group) < 200 else 3
        marks = [
            Mark("dot", xs[at], ys[at], colours.get(name, GREY), title=name, size=size)
            for at, name in launches[group.index].items()
        ]
        caption = phrase(group.iloc[0], varying(best, in_panels))
        charts.append(Chart(caption, x_scale, y_scale, marks, colours))
    return Panels(charts, f"The quickest launch: {_title(best, in_panels)}", _columns(best), note)


def two_sizes(
    rows: pd.DataFrame, sizes: Sequence[str], x: str | None, y: str | None
) -> tuple[str, str]:
    """Those that are given, or else those with the most values."""
    if len(sizes) < 2:
        raise UsageError("A map needs two sizes that vary. For one, use the plot `along`.")
    given = [name and values.choice(key, name, sizes) for key, name in (("x", x), ("y", y))]
    if x and given[0] == given[1]:
        raise UsageError("x and y are the same size. Choose two.")
    others = sorted(set(sizes) - set(given), key=lambda size: (-rows[size].nunique(), size))
    return given[0] or others.pop(0), given[1] or others.pop(0)


def _panels(
    rows: pd.DataFrame, columns: list[str], most: int | None
) -> tuple[list[pd.DataFrame], str]:
    """With `most`, those with the most rows. The GPUs of one setting follow each other."""
    changing = varying(rows, columns)
    setting = rows.groupby([c for c in columns if c != "gpu"] or "policy", dropna=False).ngroup()
    gpus = rows["gpu"] if "gpu" in columns else pd.Series("", rows.index)
    if not set(columns) - {"gpu"}:
        setting[:] = 0
    count = len(rows.groupby([setting, gpus]))
    choose = f"Choose a value for some of: {', '.join(changing)}"
    note = ""
    if most is None:
        require_few_panels(count, changing)
    if most and count > most:
        fullest = setting.value_counts(sort=False).nlargest(max(1, most // gpus.nunique())).index
        rows = rows[setting.isin(fullest)]
    groups = [group for _, group in rows.groupby([setting, gpus])]
    if len(groups) < count:
        note = f"{len(groups)} of {count:,} panels. {choose}."
    return groups, note


def _scale(rows: pd.DataFrame, column: str) -> tuple[Scale, pd.Series]:
    """With each row's place on it. Axes and words are evenly spaced."""
    if column not in (*CHOICES, *CONDITIONS) and rows[column].dtype.kind in "iuf":
        return Scale.of_sizes(column, rows[column].unique()), rows[column].astype(float)
    order = {"cluster_shape": ["cluster_size", column], "params": [], "kernel": [], "gpu": []}
    ordered = rows.sort_values(order.get(column, [column]))[column]
    labels = list(dict.fromkeys(value_label(column, value) for value in ordered))
    places = [labels.index(value_label(column, value)) for value in rows[column]]
    scale = Scale(title(column), -0.3, len(labels) - 0.7, dict(enumerate(labels)))
    return scale, pd.Series(places, rows.index)


def _y_scale(rows: pd.DataFrame, y: str, is_log: bool) -> Scale:
    if y == "ratio":
        return Scale.over("time over the baseline's", [*rows[y].agg(["min", "max"]), 0.95, 1.05])
    label = "time (µs)" if y == "time_us" else " or ".join(rows["unit"].unique())
    return Scale.over(label, [rows[y].min() if is_log else 0.0, 1.05 * rows[y].max()], is_log)


def _line_marks(line: pd.DataFrame, y: str, colour: str) -> list[Mark]:
    """A short line also gets a dot and an interval at each point."""
    xs, ys = line["place"].to_numpy(float), line[y].to_numpy(float)
    steps = zip(xs, ys, xs[1:], ys[1:], strict=False)
    marks = [Mark("line", x, at, colour, x_end, end, size=1.8) for x, at, x_end, end in steps]
    if len(line) > _MOST_DOTS:
        return marks
    ends = line[["ratio_low", "ratio_high"] if y == "ratio" else ["time_low_us", "time_high_us"]]
    if y == "throughput":
        ends = ends.where(ends > 0).rdiv(line[y] * line["time_us"], axis=0)
    for x, at, (low, high) in zip(xs, ys, ends.to_numpy(float), strict=True):
        marks.append(Mark("dot", x, at, colour, title=f"{line['line'].iloc[0]}: {at:.4g}"))
        if np.isfinite(low + high):
            marks.append(Mark("line", x, low, colour, x, high, size=1))
    return marks


def _names(rows: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    number = rows.groupby(list(columns), dropna=False).ngroup()
    first = rows[list(columns)][~number.duplicated()].to_dict("records")
    return number.map(dict(zip(number.unique(), (phrase(r, columns) for r in first), strict=True)))


def _title(rows: pd.DataFrame, columns: Sequence[str]) -> str:
    fixed = [name for name in dict.fromkeys(columns) if not varying(rows, [name])]
    return phrase(rows.iloc[0], without_default_axes(rows.iloc[0], fixed))


def _columns(rows: pd.DataFrame) -> int:
    return min(rows["gpu"].nunique(), 3) if rows["gpu"].nunique() > 1 else 2


def overviews(parts: Sequence[Results]) -> dict[str, dict[str, Panels]]:
    """For each kernel with many sizes, by name: the map over two, and the time along one."""
    found: dict[str, dict[str, Panels]] = {}
    summaries = [part.summary for part in parts]
    for kernel, rows in stacked(summaries).groupby("kernel", sort=False) if parts else ():
        if rows["params"].nunique() < _FEWEST_SIZES or rows["time_us"].isna().all():
            continue
        record = next(part.meta.kernels[kernel] for part in parts if kernel in part.meta.kernels)
        sized = SizedRows.of(rows, record.tunable)
        if not sized.sizes:
            continue
        x = max(sized.sizes, key=lambda size: sized.rows[size].nunique())
        found[kernel] = {}
        if len(sized.sizes) > 1 and rows["verdict"].isin(["baseline", "faster"]).any():
            x, y = two_sizes(sized.rows, sized.sizes, x, None)
            found[kernel]["winners"] = winners(sized, x, y, most_panels=2)
        found[kernel]["along"] = along(sized, x, "time_us", most_panels=4)
    return found


def as_blocks(panels: Panels) -> list[Block]:
    charts = (replace(c, caption=f"{panels.title}. {c.caption}".strip()) for c in panels.charts)
    return [*(Block(chart=chart) for chart in charts), Block(panels.note)]
