"""The answer of a `tune` run, from the finalists' fresh samples alone."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import pandas as pd

from policybench.analysis import ranking
from policybench.analysis.ranking import IDENTITY, SERIES
from policybench.analysis.results import Results
from policybench.analysis.statistics.ratios import RATIO, paired_ratio
from policybench.analysis.statistics.shrinkage import no_pools
from policybench.analysis.worst_case import safest_launches, worst_ratios
from policybench.errors import UsageError
from policybench.model.axes import CHOICES, NO_CLUSTER
from policybench.model.records import BuiltInRecord
from policybench.store.folders import slug
from policybench.tuning.contrast import why_it_wins
from policybench.tuning.heuristics.confirmation import confirmed
from policybench.tuning.heuristics.from_samples import fit_to_run
from policybench.tuning.heuristics.heuristic import Heuristic, fitted_of
from policybench.tuning.kind import TunedRun

_TIMES = [*IDENTITY, "policy", "time_us", "time_low_us", "time_high_us"]


class TunedResults(Results):
    meta: TunedRun

    @property
    def search(self) -> pd.DataFrame:
        return self.tables.own["search"]

    @cached_property
    def launch_times(self) -> pd.DataFrame:
        """The search's, and for the finalists their fresh ones."""
        final = super().launch_times[[*SERIES, "time_us", "status"]]
        final = final.astype({"cell": "Int64", "policy": str})
        final = self.search[SERIES].astype({"policy": str}).merge(final, "left", SERIES)
        # A built-in kernel's work follows its grid, and is stored only for the finalists.
        built_in = [n for n, each in self.meta.kernels.items() if isinstance(each, BuiltInRecord)]
        searched_us = self.search["time_us"].mask(self.search["kernel"].isin(built_in))
        return self.search.assign(
            time_us=final["time_us"].fillna(searched_us),
            outcome=self.search["outcome"].mask(final["status"] == "failed", "failed"),
        )

    @cached_property
    def heuristics(self) -> list[Heuristic]:
        """A run that searched at each size gets one from its search, which is unconfirmed."""
        if self.meta.tuning.samples_sizes:
            return [confirmed(self, fitted) for fitted in self.meta.heuristics]
        found = []
        for kernel, record in self.meta.kernels.items():
            if self.meta.complete and record.gets_rules:
                with suppress(UsageError):  # as for a single size
                    found.append(fit_to_run(self, kernel, most_leaves=self.meta.tuning.most_leaves))
        return found

    def heuristic_file(self, kernel: str, in_python: bool) -> str:
        stem = f"heuristic-{slug(kernel)[:80]}" if len(self.meta.kernels) > 1 else "heuristic"
        return f"{stem}.py" if in_python else f"{stem}.hpp"

    def files(self) -> dict[str, str]:
        files = {}
        for heuristic in self.heuristics:
            kernel = fitted_of(heuristic).kernel
            files[self.heuristic_file(kernel, False)] = f"#pragma once\n{heuristic.code('cpp')}"
            files[self.heuristic_file(kernel, True)] = heuristic.code("python")
        return files

    @cached_property
    def blocks_by_cell(self) -> dict[int, int]:
        """Of the cells that were launched."""
        return self.tables.cells.set_index("cell")["blocks"].dropna().to_dict()

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The finalists. In each `group` the winner is first, and the quickest follow it."""
        return super().ranking.sort_values(
            ["group", "winner"], ascending=[True, False], kind="stable"
        )

    @cached_property
    def winners(self) -> pd.DataFrame:
        """A row for each `group`, with its ratio to the present launch, and `why` it wins."""
        rows = self._candidates
        threshold = self.meta.method.threshold
        winners = self.ranking[self.ranking["winner"]].drop(columns=[*RATIO, "verdict"])
        first = rows[rows["present"]].drop_duplicates("group")
        present = winners["group"].map(pd.Series(first.index, first["group"])).dropna().astype(int)
        gains = ranking.compared(rows, present, self.judged_samples, self._between_cells, threshold)
        is_throttled = winners["group"].isin(rows.loc[rows["status"] == "throttled", "group"])
        winners = winners.join(gains)
        winners = winners.assign(
            verdict=winners["verdict"].mask(is_throttled, "unclear").fillna(""),
            present_us=present.map(rows["time_us"]),
            present_work=present.map(rows["work"]),
            present_cell=present.map(rows["cell"]).astype("Int64"),
            present_policy=present.map(rows["policy"]),
        )
        reasons = [why_it_wins(self.tables, self.explanations, r) for r in winners.itertuples()]
        return winners.assign(why=reasons)

    @cached_property
    def safest(self) -> pd.DataFrame:
        """For each kernel, the rows of the launch with the lowest `worst` ratio, worst first."""
        rows = self.ranking
        if rows.empty or not self.meta.tuning.worst_case:
            return rows[:0].assign(worst=0.0)
        names = [(r["kernel"], r["policy"], *self.choices(r)) for r in rows.to_dict("records")]
        launch, kernel = (pd.factorize(pd.Series(each))[0] for each in (names, rows["kernel"]))
        ratios = rows["ratio"].to_numpy()
        groups = rows["group"].to_numpy()
        rows = rows.assign(worst=worst_ratios(ratios, launch))
        is_chosen = pd.Series(launch).isin(safest_launches(ratios, launch, groups, kernel, 1))
        return rows[is_chosen.to_numpy()].sort_values(["kernel", "ratio"], ascending=[True, False])

    @cached_property
    def own_tables(self) -> Mapping[str, pd.DataFrame]:
        rates = "throughput", "unit", "bandwidth_share"
        tuned = self.winners[[*_TIMES, "present_us", *RATIO, "verdict", "why", *rates]]
        safest = self.safest[[*_TIMES, *RATIO, "worst"]]
        return {"search": self.search, "tuned": tuned, "safest": safest}

    def settings(self, kernel: str, params: str, tunable: bool) -> str:
        """The cell's settings without its `node`, because a tuned function is judged as a whole."""
        return super().settings(kernel, self.meta.kernels[kernel].variant(params), tunable)

    def choices(self, row: Mapping[str, object]) -> tuple[str, ...]:
        """What the engineer picks for that cell: its tunable parameters, and its shape."""
        kernel = str(row["kernel"])
        shape = CHOICES if self.meta.kernels[kernel].takes_shape else ()
        return self.settings(kernel, str(row["params"]), True), *(str(row[c]) for c in shape)

    def _between_cells(self, samples: pd.DataFrame, others: pd.Series) -> pd.DataFrame:
        """The finalists took turns, so they are paired by process and round."""
        pairs = pd.DataFrame({"of": others.index, "series": others.to_numpy()}, dtype="int64")
        base = samples.merge(pairs).drop(columns="series").rename(columns={"of": "series"})
        of_series = samples[samples["series"].isin(others.index)]
        return paired_ratio(of_series, base, no_pools(others.index))

    @cached_property
    def _candidates(self) -> pd.DataFrame:
        method, records = self.meta.method, self.meta.kernels
        rows = self.summary[self.summary["time_us"].notna() & (self.summary["status"] != "failed")]
        rows = rows.assign(work=rows["cell"].map(self.tables.cells.set_index("cell")["work"]))
        own = [(records[row.kernel], row) for row in rows.itertuples()]
        has_policy = [
            r.takes_policy(row.params) and row.cluster_shape != NO_CLUSTER for r, row in own
        ]
        present = self.search.loc[self.search["present"], SERIES].dropna().astype({"cell": int})
        # A policy that is barely ahead of the baseline, if at all, is not worth setting.
        is_barely_ahead = (rows["ratio_high"] >= 1) & (rows["ratio"] > 1 - method.threshold / 4)
        rows = rows.assign(
            work=pd.Series([r.work_to_rank_by(row.work) for r, row in own], rows.index, float),
            has_policy=pd.Series(has_policy, rows.index, bool),
            present=pd.MultiIndex.from_frame(rows[SERIES]).isin(pd.MultiIndex.from_frame(present)),
            may_win=~is_barely_ahead,
        ).fillna({"work": 1})
        # Where no policy applies, every arm is the same launch, so only the baseline is kept.
        rows = rows[rows["has_policy"] | (rows["policy"] == method.baseline)]
        rows = rows.assign(group=self.condition_sets(rows), cost=rows["time_us"] / rows["work"])
        return rows.sort_values(["group", "cost"]).reset_index(drop=True)
