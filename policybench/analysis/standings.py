"""The answer of a `tune` run, from the finalists' fresh samples alone."""

from dataclasses import dataclass

import pandas as pd

from policybench.analysis.intervals import paired_ratio
from policybench.analysis.verdicts import verdict_of
from policybench.analysis.winners import IDENTITY, condition_sets, tunable_settings
from policybench.model.axes import CHOICES, NO_CLUSTER
from policybench.model.metadata import Metadata
from policybench.store.tables import Tables

RATIO = ["ratio", "ratio_low", "ratio_high"]
TIMES = ["time_us", "time_low_us", "time_high_us"]
_SERIES = ["cell", "policy"]


@dataclass(frozen=True, eq=False)
class Standings:
    finalists: pd.DataFrame
    """A row for each launch and policy, with its ratio to the winner of its `group`."""
    winners: pd.DataFrame
    """A row for each `group`, with its ratio to the present launch."""
    safest: pd.DataFrame
    """For each kernel, the launch whose `worst` ratio to a winner is the lowest."""

    @property
    def ties(self) -> pd.DataFrame:
        return self.finalists[self.finalists["verdict"] != "slower"]


def standings(
    meta: Metadata, tables: Tables, summary: pd.DataFrame, samples: pd.DataFrame
) -> Standings:
    threshold, baseline = meta.method.threshold, meta.method.baseline
    rows = summary[summary["time_us"].notna() & (summary["status"] != "failed")]
    # With no cluster the arms are one launch, and the quickest of them would only be the luckiest.
    rows = rows[~_has_no_policy(rows, meta) | (rows["policy"] == baseline)]
    present = tables.search.loc[tables.search["present"], _SERIES].dropna()
    present = pd.MultiIndex.from_frame(present.astype({"cell": int}))
    is_users = rows["kernel"].map(lambda name: meta.kernels[name].is_users).astype(bool)
    work = rows["cell"].map(tables.cells.set_index("cell")["work"]).mask(is_users, 1).fillna(1)
    rows = rows[[*IDENTITY, "policy", *TIMES, "throughput", "unit", "status"]].assign(
        group=condition_sets(rows, meta),
        work=work,
        cost=rows["time_us"] / work,
        present=pd.MultiIndex.from_frame(rows[_SERIES]).isin(present),
        has_policy=~_has_no_policy(rows, meta),
        # A policy that is barely ahead of the baseline, if at all, is not worth setting.
        is_distinct=~((rows["ratio_high"] >= 1) & (rows["ratio"] > 1 - threshold / 4)),
    )
    rows = rows.sort_values(["group", "cost"]).reset_index(drop=True)
    costs = samples[[*_SERIES, "replicate", "round", "time_us"]].astype({"policy": str})
    costs = costs.merge(rows[[*_SERIES, "work"]].reset_index(names="series"))
    costs = costs.assign(time_us=costs["time_us"] / costs["work"])

    lead = _first_of_each_group(rows[rows["is_distinct"]])
    finalists = rows.join(_against(costs, rows["group"].map(lead), threshold))
    finalists = finalists.assign(winner=finalists.index.isin(lead))
    own = rows.loc[lead]["group"].map(_first_of_each_group(rows[rows["present"]])).dropna()
    winners = rows.loc[lead].join(_against(costs, own.astype(int), threshold))
    is_throttled = rows["status"].eq("throttled").groupby(rows["group"]).any()
    winners = winners.assign(
        verdict=winners["verdict"].mask(winners["group"].map(is_throttled), "unclear").fillna(""),
        present_us=own.map(rows["time_us"]),
        present_work=own.map(rows["work"]),
        present_cell=own.map(rows["cell"]).astype("Int64"),
        present_policy=own.map(rows["policy"]),
    )
    finalists = finalists.sort_values(["group", "winner"], ascending=[True, False], kind="stable")
    wants_safest = meta.tuning and meta.tuning.worst_case
    return Standings(
        finalists, winners, _safest(finalists if wants_safest else finalists[:0], meta)
    )


def _has_no_policy(rows: pd.DataFrame, meta: Metadata) -> pd.Series:
    def is_plain_function(kernel: str, params: str) -> bool:
        launches = meta.kernels[kernel].launches
        variant = params.rpartition("node=")[0].strip()
        own = (launch for launch in launches or () if launch.params == variant)
        return launches is not None and not any(k.cluster and not k.left_alone for k in own)

    functions = pd.Series(
        [*map(is_plain_function, rows["kernel"], rows["params"])], rows.index, bool
    )
    return functions | (rows["cluster_shape"] == NO_CLUSTER)


def _first_of_each_group(rows: pd.DataFrame) -> pd.Series:
    first = rows.drop_duplicates("group")
    return pd.Series(first.index, first["group"], "int64")


def _against(costs: pd.DataFrame, others: pd.Series, threshold: float) -> pd.DataFrame:
    """Each series of the index against the one that it maps to, paired by process and round."""
    pairs = pd.DataFrame({"of": others.index, "series": others.to_numpy()}, dtype="int64")
    base = costs.merge(pairs).drop(columns="series").rename(columns={"of": "series"})
    alone = pd.DataFrame({"pool": -1, "freedom": 0}, others.index)
    ratios = paired_ratio(costs[costs["series"].isin(others.index)], base, alone)[RATIO]
    return ratios.assign(verdict=verdict_of(ratios, threshold))


def _safest(finalists: pd.DataFrame, meta: Metadata) -> pd.DataFrame:
    """Its rows, the worst first. Only a launch that was confirmed under all conditions counts."""
    rows = finalists.assign(tuned=tunable_settings(finalists, meta))
    is_function = rows["kernel"].map(lambda name: meta.kernels[name].launches is not None)
    shapes = rows[list(CHOICES)].astype(object).mask(is_function.astype(bool), axis=0)
    keys = [rows["kernel"], rows["tuned"], rows["policy"], *(shapes[name] for name in CHOICES)]
    launch = rows.groupby(keys, dropna=False, sort=False).ngroup()
    rows = rows.assign(worst=rows["ratio"].groupby(launch).transform("max"))
    everywhere = launch.map(launch.value_counts()) == rows.groupby("kernel")["group"].transform(
        "nunique"
    )
    best = rows[everywhere].sort_values("worst", kind="stable").drop_duplicates("kernel").index
    rows = rows[launch.isin(launch[best])].sort_values(["kernel", "ratio"], ascending=[True, False])
    return rows.drop(columns="tuned")
