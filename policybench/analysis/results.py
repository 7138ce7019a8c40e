"""One run's tables, and all that follows from them.

`Results` judges a run as a sweep is judged. A kind of run that needs more has a subclass in
its feature's folder, and `results_of` picks it.
"""

import pkgutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import pandas as pd

from policybench.analysis import caveats, changes, ranking
from policybench.analysis.explain import explain
from policybench.analysis.parameters import size_weights, with_parameters
from policybench.analysis.statistics.core import VERDICTS
from policybench.analysis.statistics.ratios import mean_times, ratio_to_leader
from policybench.analysis.summary import summarize, with_bandwidth_share
from policybench.analysis.verdicts import in_place, judge, without_stalls
from policybench.model.axes import CHOICES, CONDITIONS
from policybench.model.metadata import Metadata
from policybench.model.policies import CONTROL
from policybench.model.rule import Rule
from policybench.model.settings_text import parse_settings, settings_text
from policybench.model.sizes import WEIGHT
from policybench.store.folders import incomplete
from policybench.store.tables import Tables, launch_table


@dataclass(frozen=True, eq=False)
class Results:
    path: Path | None
    meta: Metadata
    tables: Tables

    label: str = ""
    """Tells it from another run on the same GPU model."""

    table_note: ClassVar[str] = (
        "Measured alone. Check it in your program: policybench verify THIS_FILE -- COMMAND"
    )
    """What its policy table says of itself."""

    @classmethod
    def of(cls, path: Path | None, meta: Metadata, tables: Tables) -> Self:
        """From what is stored. A kind of run may derive the tables that it does not store."""
        return cls(path, meta, tables)

    @property
    def gpu(self) -> str:
        """What its `gpu` columns hold."""
        return self.label or self.meta.gpu.name

    def labelled(self, gpu: str) -> Self:
        return replace(self, tables=self.tables.labelled(gpu), label=gpu)

    @cached_property
    def samples(self) -> pd.DataFrame:
        return self.tables.samples

    @property
    def stall_count(self) -> int:
        return len(self.trusted_samples) - len(self.judged_samples)

    @cached_property
    def trusted_samples(self) -> pd.DataFrame:
        cells, samples = self.tables.cells, self.samples
        failed = samples["cell"].isin(cells.loc[cells["status"] == "failed", "cell"])
        return samples[~failed] if failed.any() else samples

    @cached_property
    def judged_samples(self) -> pd.DataFrame:
        """Each `time_us` is what its verdict rests on: the kernel's own, where that was timed."""
        return in_place(self._kept_samples)

    @property
    def tracked_samples(self) -> pd.DataFrame:
        """What `compare` and `history` follow from run to run."""
        return self._kept_samples

    @property
    def tracked_figure(self) -> str:
        return "GPU time"

    @cached_property
    def means(self) -> pd.DataFrame:
        """A row for each cell and arm. It is stored too, so that a long history reads no more."""
        return mean_times(self.tracked_samples, ranking.SERIES).reset_index()

    def against(self, baseline: str, threshold: float | None = None) -> pd.DataFrame:
        """Every other arm of every measured cell, judged against that one."""
        key = baseline, self.meta.method.threshold if threshold is None else threshold
        if key not in self._judgements:
            judged = self._judge(*key)
            cells = self.tables.cells
            is_throttled = judged["cell"].isin(cells.loc[cells["status"] == "throttled", "cell"])
            self._judgements[key] = judged.assign(
                verdict=judged["verdict"].mask(is_throttled, "unclear")
            )
        return self._judgements[key]

    def arm_called(self, policy: str) -> str:
        """The arm that stands for a policy that a user names as the baseline."""
        return policy

    @cached_property
    def kernels(self) -> pd.DataFrame:
        return launch_table(self.meta, self.gpu)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return self._arms[self._arms["policy"] != CONTROL].reset_index(drop=True)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        return self.summary[self.summary["verdict"].isin(VERDICTS)].reset_index(drop=True)

    @cached_property
    def control(self) -> pd.DataFrame:
        control = (self._arms["policy"] == CONTROL) & self._arms["verdict"].isin(VERDICTS)
        return self._arms[control].reset_index(drop=True)

    @cached_property
    def explanations(self) -> pd.DataFrame:
        sm_counts = self.tables.cells["sm_count"].fillna(self.meta.gpu.sm_count)
        return explain(self.verdicts, self.tables.placement, sm_counts)

    @cached_property
    def changes(self) -> pd.DataFrame:
        """The launches that should change policy, and to what."""
        return changes.changes(self._against_present, ["kernel", "params", *CHOICES])

    @cached_property
    def policy_table(self) -> list[Rule]:
        return changes.policy_table(self.tables.cells, self._against_present, self.meta)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        threshold = self.meta.method.threshold
        return ranking.ranked(self._candidates, self.judged_samples, self._between_cells, threshold)

    @cached_property
    def best(self) -> pd.DataFrame:
        """Rows with one `group` are a tie, and `among` counts what they were chosen from."""
        tied = ranking.ties(self.ranking)[[*ranking.IDENTITY, "policy", "time_us", "group"]]
        tied = tied.assign(among=tied["group"].map(self.ranking["group"].value_counts()))
        return tied.sort_values("group", kind="stable").reset_index(drop=True)

    @cached_property
    def worst_cases(self) -> pd.DataFrame:
        return ranking.worst_cases(self._sound_rows, self.tables.cells, self.meta.method.threshold)

    @property
    def launch_times(self) -> pd.DataFrame:
        """Each launch's time under each policy, for the same work, to fit a heuristic to."""
        rows = self.summary
        work = rows["cell"].map(self.tables.cells.set_index("cell")["work"])
        pairs = zip(rows["kernel"], work, strict=True)
        ranked_by = [self.meta.kernels[kernel].work_to_rank_by(each) for kernel, each in pairs]
        work = pd.Series(ranked_by, rows.index, float)
        most_work = work.groupby([rows["kernel"], rows["params"]], observed=True).transform("max")
        return rows.assign(time_us=rows["time_us"] * (most_work / work).fillna(1))

    def files(self) -> dict[str, str]:
        """More text to save in its folder, by the file's name."""
        return {}

    @property
    def own_tables(self) -> Mapping[str, pd.DataFrame]:
        """The public tables that only this kind of run has, by their names on a `Run`."""
        return self.tables.own

    @cached_property
    def warnings(self) -> list[str]:
        return [
            *([] if self.meta.complete else [incomplete(self.path, self.meta)]),
            *caveats.about_cells(self.tables.cells, self.verdicts),
            *self._about_conditions(),
            *caveats.about_samples(self.meta, self.tables.conditions, self.stall_count),
        ]

    def public(self, table: pd.DataFrame) -> pd.DataFrame:
        """As users get it: with a column for each parameter, and any weights of the sizes."""
        sizes = self.meta.spec.get("sizes", [])
        if "params" in table and any(WEIGHT in size for size in sizes):
            table = table.assign(weight=size_weights(sizes, table["params"]))
        return with_parameters(table)

    def settings(self, kernel: str, params: str, tunable: bool) -> str:
        """Of a cell's `params`, those that are choices, or else those that set the problem."""
        names = self.meta.kernels[kernel].tunable
        settings = parse_settings(params).items()
        return settings_text(each for each in settings if (each[0] in names) == tunable)

    def condition_sets(self, rows: pd.DataFrame, **also: pd.Series) -> pd.Series:
        """A number that the rows of one kernel, problem and set of conditions share."""
        variants = list(zip(rows["kernel"], rows["params"], strict=True))
        by_variant = {variant: self.settings(*variant, False) for variant in set(variants)}
        problems = [by_variant[variant] for variant in variants]
        keys = rows[["kernel", *CONDITIONS]].assign(problem=problems, **also)
        return keys.groupby(list(keys), dropna=False, sort=False).ngroup()

    def _judge(self, baseline: str, threshold: float) -> pd.DataFrame:
        return judge(self._kept_samples, ["cell"], baseline, threshold)

    @cached_property
    def _kept_samples(self) -> pd.DataFrame:
        return without_stalls(self.trusted_samples, ["cell"])

    def _about_conditions(self) -> Iterator[str]:
        return caveats.about_conditions(self.meta, self.tables)

    def _between_cells(self, samples: pd.DataFrame, others: pd.Series) -> pd.DataFrame:
        return ratio_to_leader(samples, others)

    @cached_property
    def _candidates(self) -> pd.DataFrame:
        """Where no work is declared it may grow with the grid, so each grid is its own group."""
        rows, cells = self._sound_rows, self.tables.cells
        rows = rows[~rows["cell"].isin(cells["cell"][ranking.failed_somewhere(cells)])]
        work = rows["cell"].map(cells.set_index("cell")["work"])
        group = self.condition_sets(rows, grid=rows["blocks"][work.isna()])
        return rows.assign(work=work.fillna(1), group=group, may_win=True)

    @property
    def _sound_rows(self) -> pd.DataFrame:
        rows = self.summary
        return rows[rows["time_us"].notna() & rows["status"].isin(["ok", "incomplete"])]

    @cached_property
    def _against_present(self) -> pd.DataFrame:
        return changes.against_policy_in_force(self.tables.cells, self.meta, self.against)

    @cached_property
    def _arms(self) -> pd.DataFrame:
        baseline = self.meta.method.baseline
        judged = self.against(baseline)
        means = mean_times(self.judged_samples, ranking.SERIES).reset_index()
        arms = [arm for arm in self.meta.arms if arm in (*self.meta.method.policy, CONTROL)]
        rows = summarize(self.tables.cells, judged, means, arms, baseline)
        return with_bandwidth_share(rows, self.meta.gpu.peak_memory_gbps)

    @cached_property
    def _judgements(self) -> dict[tuple[str, float], pd.DataFrame]:
        return {}


def results_of(path: Path | None, meta: Metadata, tables: Tables) -> Results:
    kind: type[Results] = pkgutil.resolve_name(meta.judge)
    return kind.of(path, meta, tables)


def stacked(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    first, *others = frames
    if not others:
        return first
    parts = [first, *others]
    # Integers that only some of them have would become floats.
    whole = {name for part in parts for name in part.select_dtypes("int64")}
    partly = {name for name in whole if not all(name in part for part in parts)}
    parts = [
        part.astype(dict.fromkeys(partly & {*part.select_dtypes("int64")}, "Int64"))
        for part in parts
    ]
    return pd.concat(parts, ignore_index=True)


def all_warnings(parts: Sequence[Results]) -> list[str]:
    named = len(parts) > 1
    return [f"{part.gpu}: {text}" if named else text for part in parts for text in part.warnings]
