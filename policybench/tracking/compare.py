"""`policybench.compare`."""

from dataclasses import replace
from typing import Any, ClassVar

import pandas as pd

from policybench.analysis.parameters import with_parameters
from policybench.analysis.samples import cell_columns
from policybench.errors import UsageError
from policybench.model import values
from policybench.model.axes import COLUMN_TYPES, CONDITIONS
from policybench.report.labels import title, value_label
from policybench.tracking.launch_changes import change_text, changed_launches, is_cell
from policybench.tracking.regressions import compare_samples, detectable_in_most, winner_changes
from policybench.tracking.screens import Outcome, comparison_summary
from policybench.tracking.sides import Side, clock_changes, differences, paired_sides, sides
from policybench.tracking.untimed import with_untimed_series
from policybench.tracking.versions.kind import THRESHOLD as PAIRED_THRESHOLD

_MUST_MATCH = {"gpu": "GPUs", **{column: f"{title(column)}s" for column in CONDITIONS}}
_THRESHOLD = 0.05
_INSENSITIVE_FACTOR, _INSENSITIVE_MARGIN = 4, 0.05


class Comparison(pd.DataFrame):  # type: ignore[misc]
    """The table that `compare` returns. A slice of it is a plain DataFrame."""

    _metadata: ClassVar[list[str]] = ["threshold", "environment", "winners", "warnings"]
    threshold: float
    environment: dict[str, str]
    """What differs between the two sides' drivers, compilers, cards and kernel sources."""
    winners: pd.DataFrame
    """The cells whose best policy changed."""
    warnings: list[str]

    @property
    def passed(self) -> bool:
        return not self["fails"].any()

    @property
    def detectable(self) -> float:
        """The least slowdown that would have been caught in 95% of the series, as 0.1 for 10%."""
        return detectable_in_most(self)

    def outcome(self) -> Outcome:
        return Outcome(
            pd.DataFrame(self), self.threshold, self.environment, self.winners, self.warnings
        )

    def _repr_html_(self) -> str:
        from policybench.report.html.templating import blocks_html

        return blocks_html(comparison_summary(self.outcome()))


def compare(
    base: Any,
    new: Any = None,
    threshold: float | None = None,
    *,
    fail_on: object = (),
    allow_missing: bool = False,
    allow_mismatch: bool = False,
) -> Comparison:
    """Match the cells of `new` with those of `base`, and say which changed by over `threshold`.

    Each is a Run, a run's folder, a DataFrame of samples, or a list of those, which is pooled.
    The threshold is 5% by default. Without `new`, `base` holds both versions: it is a run of
    `sweep(against=...)`, or a DataFrame with a `version` column. The threshold is then 1%.

    The result has the columns that identify a cell, `policy`, `ratio` (new time over base),
    `ratio_low`, `ratio_high`, `status`, and the least slowdown that was `detectable`.
    `fails` marks the rows that fail the gate: regressions, likely slowdowns that are still unclear,
    and cells that fail or have gone. `allow_missing` says that `new` is a part of `base` on
    purpose, and `fail_on="unclear"` fails every unclear row.

    Runs that differ in GPU model, `l2`, `launch`, `neighbour` or `sms` need `allow_mismatch`.
    """
    is_paired = new is None
    strict = values.axis("fail_on", fail_on, _failing_status) if fail_on else ()
    before, after, notes = (*paired_sides(base), []) if new is None else sides(base, new)
    if threshold is None and is_paired:
        threshold = after.runs[0].meta.method.threshold if after.runs else PAIRED_THRESHOLD
    threshold = values.threshold("threshold", _THRESHOLD if threshold is None else threshold)
    figure = _common_figure(before, after)
    for column in _MUST_MATCH:
        before = _aligned(before, after, column, allow_mismatch)
    columns = _shared_columns(before, after)
    keys = [*columns, "policy"]

    changes = changed_launches(before.samples, after.samples, is_paired)
    before = replace(before, samples=_relabelled(before.samples, changes))
    table = compare_samples(before.samples, after.samples, columns, threshold, is_paired)
    table = _with_likely_slowdowns(_with_failures(table, before.troubled, after.troubled, keys))
    for old, now in changes:
        table.loc[is_cell(table, now) & (table["note"] == ""), "note"] = change_text(old, now)
    if is_paired and after.runs:
        table = with_untimed_series(table, after, keys)
    elif not (table["ratio"].notna() | table["fails"]).any():
        raise UsageError(
            f"The two sides have no cell in common{_why_no_common_cell(before, after, keys)}."
        )
    table["fails"] |= table["status"].isin(["regressed", *strict])
    if not allow_missing:
        table["fails"] |= table["status"] == "missing"

    comparison = Comparison(with_parameters(table))
    comparison.threshold = threshold
    comparison.environment = differences(*([run.meta for run in s.runs] for s in (before, after)))
    clocks = clock_changes(before.runs, after.runs)
    comparison.environment |= clocks
    notes += [
        f"The sides ran at different clocks. {name}: {text}." for name, text in clocks.items()
    ]
    if figure != "GPU time":
        notes.append(f"The times are {figure}.")
    if (table["fails"] & (table["status"] == "missing") & (table["note"] == "")).any():
        notes.append("Cells have gone. To compare only a part on purpose, pass --allow-missing.")
    baseline = after.runs[0].meta.method.baseline if after.runs else "DEFAULT"
    winners = table[columns][:0].assign(base_winner="", new_winner="")
    if len(before.samples) and len(after.samples):
        winners = winner_changes(before.samples, after.samples, columns, baseline)
    comparison.winners = with_parameters(winners)
    comparison.warnings = notes + [
        f"{name} run: {text}"
        for name, side in (("Base", before), ("New", after))
        for run in side.runs
        for text in run.warnings
    ]
    without_interval = (table["ratio"].notna() & table["ratio_low"].isna()).sum()
    if without_interval:
        comparison.warnings.append(
            f"{without_interval:,} series have one replicate on each side, which shows only "
            "very large slowdowns. Measure with two or more."
        )
    if comparison.detectable > max(
        _INSENSITIVE_FACTOR * threshold, threshold + _INSENSITIVE_MARGIN
    ):
        comparison.warnings.append(
            f"Some series could be {comparison.detectable:.0%} slower and pass, which is far above "
            "the threshold. Measure with more replicates."
        )
    return comparison


def _failing_status(key: str, value: object) -> str:
    return values.choice(key, value, ("missing", "unclear"))


def _common_figure(before: Side, after: Side) -> str:
    first, *others = dict.fromkeys(r.tracked_figure for r in (*before.runs, *after.runs)) or [
        "GPU time"
    ]
    if others:
        raise UsageError(f"The runs measure different things: {first}, and {others[0]}.")
    return first


def _relabelled(samples: pd.DataFrame, changes: list[tuple[pd.Series, pd.Series]]) -> pd.DataFrame:
    samples = samples.copy(deep=bool(changes))
    for old, new in changes:
        rows = is_cell(samples, old)
        for column, value in new.items():
            samples[column] = samples[column].mask(rows, value)
    return samples


def _with_likely_slowdowns(table: pd.DataFrame) -> pd.DataFrame:
    likely = table.pop("likely_ratio")
    is_likely = likely.notna() & (table["status"] != "regressed") & ~table["fails"]
    note = likely.map("likely slower: {:.2f} of the base's usual time".format)
    return table.assign(
        status=table["status"].mask(is_likely, "unclear"),
        fails=table["fails"] | is_likely,
        note=table["note"].mask(is_likely, note),
    )


def _distinct_values(side: Side, column: str) -> list[Any]:
    found = (
        frame[column].drop_duplicates()
        for frame in (side.samples, side.troubled)
        if column in frame
    )
    return list(dict.fromkeys(None if pd.isna(v) else v for each in found for v in each))


def _aligned(before: Side, after: Side, column: str, allowed: bool) -> Side:
    """`before`, relabelled as `after` is if the two have nothing in common in that column."""
    old = _distinct_values(before, column)
    new = _distinct_values(after, column)
    if not old or not new or set(old) & set(new):
        return before
    names = [
        ", ".join(value_label(column, v) if v is None else str(v) for v in s) for s in (old, new)
    ]
    what = f"{_MUST_MATCH[column]} ({names[0]} against {names[1]})"
    if not allowed:
        raise UsageError(
            f"The runs have different {what}, so a change would say nothing about the code. "
            "Pass --allow-mismatch to compare them anyway."
        )
    if len(old) > 1 or len(new) > 1:
        raise UsageError(f"Cannot tell which of the {what} to match. Give only one on each side.")
    dtype = after.samples[column].dtype if column in COLUMN_TYPES else None
    label = {column: lambda frame: pd.Series(new[0], frame.index, dtype)}
    return replace(
        before, samples=before.samples.assign(**label), troubled=before.troubled.assign(**label)
    )


def _shared_columns(before: Side, after: Side) -> list[str]:
    """The axes that both sides have. Any other must not vary, or its cells would be averaged."""
    shared = [name for name in cell_columns(before.samples) if name in after.samples]
    for name, side in (("base", before.samples), ("new", after.samples)):
        cells = side[cell_columns(side)].drop_duplicates()
        if len(cells.columns) > len(shared) and len(cells) > (
            len(cells[shared].drop_duplicates()) if shared else 1
        ):
            extra = [c for c in cells if c not in shared and cells[c].nunique(dropna=False) > 1]
            raise UsageError(
                f"Only {name} has {', '.join(extra)}. Select one value, or add the column."
            )
    return shared


def _with_failures(
    table: pd.DataFrame, before: pd.DataFrame, after: pd.DataFrame, keys: list[str]
) -> pd.DataFrame:
    """Adds `note` and `fails`, and a row for each new cell that failed without ever running."""
    trouble = after[[*keys, "state", "cause", "reason"]].drop_duplicates(keys)
    unmeasured = trouble[trouble["state"] == "failed"][keys].merge(
        table[keys], "left", keys, indicator=True
    )
    unmeasured = unmeasured.loc[unmeasured["_merge"] == "left_only", keys].assign(status="unclear")
    if len(unmeasured):
        table = pd.concat([table, unmeasured], ignore_index=True)
    now = table[keys].merge(trouble, "left", keys)
    throttled_before = before.loc[before["state"] == "throttled", keys].drop_duplicates()
    was_throttled = (
        table[keys].merge(throttled_before, "left", keys, indicator=True)["_merge"] == "both"
    )

    stopped = table["base_us"].notna() & now["state"].isin(["failed", "skipped", "incomplete"])
    stopped &= now["cause"] != "too_few"  # a watched program's rare launch did run
    untrusted = (
        (now["state"] == "throttled")
        | (now["state"] == "failed")
        | was_throttled & table["new_us"].notna()
    )
    note = (now["state"].astype(str) + ": " + now["reason"].astype(str)).where(
        now["state"].notna(), ""
    )
    doubtful = ((now["state"] == "throttled") | was_throttled) & table["ratio"].notna()
    return table.assign(
        status=table["status"].mask(doubtful, "unclear"),
        fails=(stopped | untrusted).astype(bool),
        note=note.mask(was_throttled & (note == ""), "the base was throttled"),
    )


def _why_no_common_cell(before: Side, after: Side, keys: list[str]) -> str:
    for name, side in (("base", before), ("new", after)):
        if side.samples.empty:
            return f": {name} has no samples"
    apart = [
        key
        for key in keys
        if not {*_distinct_values(before, key)} & {*_distinct_values(after, key)}
    ]
    return f": they differ in {', '.join(apart)}. Sweep both with one spec" if apart else ""
