"""What a `tune` run shows: its heuristic, or its winner at each size."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from policybench.model.values import counted
from policybench.report.labels import processes_and_rounds, short_gpu
from policybench.report.presenters.base import Detail, Presenter, Reproduction, policy_table_blocks
from policybench.report.presenters.cells import CellPresenter, Picture
from policybench.report.presenters.reproduce import from_spec, spec_settings
from policybench.report.text.blocks import Block
from policybench.report.text.views import intervals, numbers
from policybench.store.folders import POLICY_TABLE
from policybench.tuning.heuristic_blocks import heuristic_blocks
from policybench.tuning.heuristics.tree import MOST_LEAVES
from policybench.tuning.judge import TunedResults
from policybench.tuning.search_blocks import (
    launch_name,
    search_blocks,
    setting_name,
)
from policybench.tuning.winner_blocks import MOST_WINNERS_WITH_CODE, search_lines, winner_blocks


class TunePresenter(CellPresenter):
    results: TunedResults
    question = "How to launch"
    terms = "policy", "present launch", "candidate", *Presenter.terms

    def answer(self, detail: Detail) -> Iterator[Block]:
        results = self.results
        folder = Path() if detail == "page" else results.path or Path()
        leads = results.meta.tuning.samples_sizes or len(results.winners) > MOST_WINNERS_WITH_CODE
        if results.heuristics and leads and not results.meta.tuning.worst_case:
            yield from _for_all_sizes(results, detail)
            return
        yield from winner_blocks(results, shlex.quote(str(folder / POLICY_TABLE)))
        for heuristic in results.heuristics if detail != "screen" else ():
            yield from heuristic_blocks(results, heuristic, detail)
        if detail == "page" and not all(r.takes_shape for r in results.meta.kernels.values()):
            yield from policy_table_blocks(results)
        if detail != "screen":
            yield from search_blocks(results)

    def reproduction(self) -> Reproduction:
        meta = self.results.meta
        settings = spec_settings(self.results.meta)
        settings.pop("extra_replicates", None)
        settings.get("target", {}).pop("tunable", None)
        tuning_keys = {
            "present": meta.tuning.present,
            "budget": meta.tuning.budget_s,
            "worst_case": meta.tuning.worst_case,
            "most_leaves": meta.tuning.most_leaves != MOST_LEAVES and meta.tuning.most_leaves,
            "tunable": [*dict.fromkeys(n for each in meta.kernels.values() for n in each.tunable)],
        }
        return from_spec(
            "tune", settings | {key: value for key, value in tuning_keys.items() if value}
        )

    def heading(self) -> str:
        results = self.results
        if results.search.empty:
            return "still searching"
        if results.meta.heuristics:
            fitted = sum(each.fitted_count for each in results.meta.heuristics)
            sizes = counted(sum(each.size_count for each in results.meta.heuristics), "size")
            rounds, l2 = processes_and_rounds(results.meta.method), results.meta.spec["l2"][0]
            return f"fitted to {fitted:,} of {sizes}; {rounds}, {l2} L2"
        confirmed = counted(results.trusted_samples["cell"].nunique(), "launch")
        candidates = counted(len(results.search), "candidate")
        return f"{candidates}; {confirmed} confirmed in {processes_and_rounds(results.meta.method)}"

    def _scope(self) -> str:
        return "The search is not over" if self.results.search.empty else super()._scope()

    def cell_name(self, row: Any, axes: Sequence[str]) -> str:
        launch = launch_name(self.results, {**row, "has_policy": False})
        return f"{setting_name(self.results, row)}, {launch}"

    def picture(self) -> Picture:
        """The finalists of the first set of conditions. The tables have the others."""
        results = self.results
        strips = []
        caption = ""
        rows = results.ranking[results.ranking["group"] == results.ranking["group"].min()]
        for _, of_cell in rows.groupby("cell", sort=False):
            launch = launch_name(results, {**of_cell.iloc[0], "has_policy": False})
            role = (
                "Winner: "
                if of_cell["winner"].any()
                else "Present: "
                if of_cell["present"].any()
                else ""
            )
            strips.append((role + launch, of_cell))
        if len(rows):
            setting = setting_name(results, rows.iloc[0].to_dict())
            caption = f"The finalists for {setting} on the {short_gpu(results.gpu)}."
        return Picture(strips, "time over the winner's", caption)

    def listed_rows(self) -> pd.DataFrame:
        """The summary's rows, or none until the search is over and has chosen its finalists."""
        summary = self.results.summary
        return summary[:0] if self.results.search.empty else summary

    def arm_details(self) -> dict[tuple[int, str], dict[str, Any]]:
        rows = self.results.ranking
        details = {}
        for row, interval in zip(rows.itertuples(), intervals(rows, 3), strict=True):
            standing = "winner" if row.winner else f"{row.verdict} ({interval})"
            details[row.cell, row.policy] = {
                "overWinner": round(row.ratio, 6),
                "standing": f"{standing}, present" if row.present else standing,
            }
        return details


def _for_all_sizes(results: TunedResults, detail: Detail) -> Iterator[Block]:
    for heuristic in results.heuristics:
        yield from heuristic_blocks(results, heuristic, detail)
    lines = list(search_lines(results))
    yield from lines if detail != "screen" else (each for each in lines if each.style != "plain")
    if detail == "screen" or results.winners.empty:
        return
    winners = results.winners.to_dict("records")
    view = pd.DataFrame(
        {
            "size": [setting_name(results, winner) for winner in winners],
            "best launch": [launch_name(results, winner) for winner in winners],
            "us": numbers(results.winners["time_us"], 1),
            "present us": numbers(results.winners["present_us"], 1),
            "interval": intervals(results.winners),
        }
    )
    table = Block("Its time, and its ratio to the present launch", table=view)
    yield Block("The best launch at each size that was timed afresh", inside=[table])
