"""Comparisons and histories in words and tables, for the terminal, Markdown and notebooks."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from policybench.analysis.samples import cell_columns, number_cells
from policybench.model.values import counted
from policybench.report.labels import distinguishing_axes, percent, short_gpu, varying
from policybench.report.text.blocks import Block
from policybench.report.text.export import markdown_text, to_markdown
from policybench.report.text.views import cell_view, intervals, numbers
from policybench.tracking.regressions import STATUSES, detectable_in_most

_MOST_ROWS = 15  # in each section, which keeps Markdown far below a comment's 65,536 characters
_MOST_CHARACTERS = 160
_ALIKE = 1.05


@dataclass(frozen=True, eq=False)
class Outcome:
    table: pd.DataFrame
    threshold: float
    environment: dict[str, str]
    winners: pd.DataFrame
    warnings: list[str]

    @property
    def passed(self) -> bool:
        return not self.table["fails"].any()

    @property
    def counts(self) -> dict[str, int]:
        return {status: int((self.table["status"] == status).sum()) for status in STATUSES}

    @property
    def headline(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        word = "Passed" if self.passed else "Failed"
        return f"{word} at a threshold of {self.threshold * 100:g}%: {counts}."

    @property
    def sensitivity(self) -> str:
        if pd.isna(most := detectable_in_most(self.table)):
            return "No slowdown could have been caught."
        least, worst = self.table["detectable"].agg(["min", "max"])
        return (
            f"The least slowdown that could have been caught is {percent(least)} to "
            f"{percent(worst)}, and {percent(most)} or less in 95% of the series."
        )


def sections(outcome: Outcome, most: int | None = _MOST_ROWS) -> Iterator[tuple[str, pd.DataFrame]]:
    """Titled tables of text, the most urgent first. `most` limits the rows of each."""
    table = outcome.table
    axes = [
        *(["gpu"] if "gpu" in table and table["gpu"].nunique() > 1 else []),
        *distinguishing_axes(table),
    ]
    is_likely = table["note"].str.startswith("likely slower")
    has_trouble = table["note"].str.contains(r"^\w+: |throttled")
    broken = table["fails"] & has_trouble & (table["status"] != "regressed")

    def having(status: str) -> pd.DataFrame:
        return table[(table["status"] == status) & ~broken & ~is_likely]

    table_axes = [axis for axis in axes if axis == "kernel" or axis in varying(table, axes)]
    for title, rows in {
        "Regressed": having("regressed").sort_values("ratio", ascending=False),
        "Likely slower, but too noisy to say by how much": table[is_likely],
        "Not measured": table[broken],
        "Improved": having("improved").sort_values("ratio"),
        "Unclear": having("unclear").sort_values("ratio", ascending=False),
        "Missing": having("missing"),
        "Added": having("added"),
        "Unchanged": having("unchanged")[: 0 if most else None],
    }.items():
        is_minor = not rows["fails"].any() and title != "Improved"
        limit = most // 3 if most and is_minor else most
        rows = _once_for_all_policies(rows, table)
        if len(rows):
            yield _titled(title, len(rows), limit), _view(rows[:limit], table_axes)
    winners = outcome.winners
    if len(winners):
        view = cell_view(winners[:most], [*axes, "base_winner", "new_winner"])
        yield _titled("Best policy changed", len(winners), most), view
    changes = outcome.environment
    if changes:
        rows = pd.DataFrame(
            {"what": list(changes), "change": [c[:_MOST_CHARACTERS] for c in changes.values()]}
        )
        yield _titled("Environment", len(rows), most), rows[:most]


def _once_for_all_policies(rows: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """A cell whose policies all fare alike keeps only its first row, which is its most extreme."""
    if rows.empty:
        return rows
    cell, _ = number_cells(table, cell_columns(table))
    policies = cell.map(cell.value_counts())[rows.index]
    of_cell = rows["ratio"].groupby(cell[rows.index])
    is_near = ~(of_cell.transform("max") > of_cell.transform("min") * _ALIKE)
    is_alike = (policies > 1) & (of_cell.transform("size") == policies) & is_near
    is_repeat = is_alike & cell[rows.index].duplicated()
    return rows.assign(policy=rows["policy"].mask(is_alike, "all"))[~is_repeat]


def comparison_screen(outcome: Outcome, everything: bool) -> Iterator[Block]:
    for title, view in sections(outcome, None if everything else _MOST_ROWS):
        yield Block(title, table=view)
    yield Block()
    yield from (Block(f"Warning: {warning}", "warning") for warning in outcome.warnings)
    yield Block(outcome.sensitivity)
    yield Block(outcome.headline, "strong" if outcome.passed else "error")


def comparison_summary(outcome: Outcome) -> Iterator[Block]:
    """A comparison's screen, shortened for a notebook."""
    yield Block(outcome.headline, "strong")
    yield Block(outcome.sensitivity)
    yield from (Block(title, table=view) for title, view in sections(outcome, 6))
    yield from (Block(f"Warning: {warning}", "warning") for warning in outcome.warnings)


def history_screen(
    runs: pd.DataFrame, steps: pd.DataFrame, drifts: pd.DataFrame
) -> Iterator[Block]:
    for (gpu, card), of_card in runs.groupby(["gpu", "card"], sort=False):
        dates = " to ".join(of_card["created"].iloc[[0, -1]].dt.strftime("%Y-%m-%d"))
        yield Block(
            f"{short_gpu(str(gpu))}, {card}: {counted(len(of_card), 'run')}, {dates}", "strong"
        )
        card_steps, card_drifts = (table[table["card"] == card] for table in (steps, drifts))
        if len(of_card) < 4:
            yield Block("Finding a step takes four runs or more on one card.")
        elif card_steps.empty:
            yield Block("No steps." if len(card_drifts) else "No steps, and no drift.")
        for (run, changed), rows in card_steps.groupby(["run", "changed"], sort=False):
            yield _changes(
                f"Step at {run}; changed: {changed}", rows, distinguishing_axes(card_steps)
            )
        if len(card_drifts):
            yield _changes(
                f"Drift, under way by {card_drifts['run'].iloc[0]}",
                card_drifts,
                distinguishing_axes(card_drifts),
            )
        yield Block()


def _changes(title: str, rows: pd.DataFrame, axes: list[str]) -> Block:
    rows = rows.sort_values("ratio", key=lambda ratio: -(ratio - 1).abs())
    times = {f"{when} us": numbers(rows[f"{when}_us"], 1) for when in ("before", "after")}
    view = cell_view(rows, [*axes, "policy"]).assign(**times, ratio=numbers(rows["ratio"], 2))
    return Block(_titled(title, len(rows), 5), table=view[:5])


def comparison_markdown(outcome: Outcome) -> str:
    parts = [f"### policybench\n\n**{outcome.headline}** {outcome.sensitivity}\n"]
    parts += [f"> {markdown_text(warning)}\n" for warning in outcome.warnings[:5]]
    parts += [f"#### {title}\n\n{to_markdown(view)}" for title, view in sections(outcome)]
    return "\n".join(parts)


def _titled(title: str, count: int, shown: int | None) -> str:
    return f"{title} (first {shown} of {count:,})" if shown and count > shown else title


def _view(rows: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    view = cell_view(rows, [*axes, "policy"]).assign(
        **{"base us": numbers(rows["base_us"], 1), "new us": numbers(rows["new_us"], 1)},
        ratio=numbers(rows["ratio"], 3),
        interval=intervals(rows, 3),
        note=rows["note"],
    )
    return view.loc[:, (view != "").any()].map(lambda text: text[:_MOST_CHARACTERS])
