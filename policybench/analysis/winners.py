"""The one place that decides which policy, and which launch, to use."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtri, stdtrit

from policybench.analysis.intervals import series_means
from policybench.analysis.verdicts import as_judged, in_place, judge
from policybench.model.axes import CELL_COLUMNS, CHOICES, CONDITIONS, NO_CLUSTER
from policybench.model.cells import split_settings
from policybench.model.metadata import Metadata
from policybench.model.policies import POLICIES, UNSET
from policybench.model.policy_table import Entry, LaunchKey
from policybench.model.presets import CONFIDENCE
from policybench.model.symbols import readable_name
from policybench.model.values import shape_of

IDENTITY = ["cell", "gpu", *CELL_COLUMNS]


def fastest_clear_wins(judged: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """For each value of `keys` that has a faster verdict, the row with the lowest ratio."""
    wins = judged[judged["verdict"] == "faster"]
    ranked = wins.loc[as_judged(wins)["ratio"].sort_values(kind="stable").index]
    return ranked.drop_duplicates(list(keys)).sort_index()


def against_policy_in_force(
    cells: pd.DataFrame, samples: pd.DataFrame, meta: Metadata
) -> pd.DataFrame:
    """Each policy of each sound cell, judged against the one that its launch has now: `present`.

    That is the baseline, unless the user's code chose another. `node` then names its kernel.
    """
    method = meta.method
    launches = {
        (name, launch.cell_params): launch
        for name, record in meta.kernels.items()
        for launch in record.launches or ()
    }
    sound = cells.loc[cells["status"].isin(["ok", "incomplete"]), IDENTITY]
    own = [launches.get(key) for key in zip(sound["kernel"], sound["params"], strict=True)]
    sound = sound.assign(
        node=[launch.node if launch else "" for launch in own],
        present=[launch.policy if launch else method.baseline for launch in own],
    )
    # A cell of all of a function's kernels together is no launch that could change.
    of_functions = [name for name, record in meta.kernels.items() if record.launches is not None]
    sound = sound[(sound["node"] != "") | ~sound["kernel"].isin(of_functions)]
    unmeasured = UNSET if UNSET in method.policy else method.baseline
    is_an_arm = sound["present"].isin(method.policy) & (method.baseline != UNSET)
    arm, rule = (
        sound["present"].where(is_an_arm, unmeasured),
        (method.threshold, bool(meta.program)),
    )
    judged = [
        judge(samples[samples["cell"].isin(group["cell"])], ["cell"], str(name), *rule)
        for name, group in sound.groupby(arm)
    ] or [judge(samples[:0], ["cell"], method.baseline, method.threshold)]
    table = sound.merge(pd.concat(judged), on="cell")
    return table[table["policy"].isin(POLICIES) & (table["policy"] != table["present"])]


def changes(judged: pd.DataFrame, launch: Sequence[str]) -> pd.DataFrame:
    """A row for each launch that should change policy, with the cell in which that gains most.

    The new policy clearly beats the present one under some conditions, and loses under none.
    `judged` is against the policy in force, and its `launch` columns identify a launch.
    """
    by_policy = [judged[column] for column in (*launch, "policy")]
    loses = (judged["verdict"] == "slower").groupby(by_policy, dropna=False).transform("any")
    return fastest_clear_wins(judged[~loses.astype(bool)], launch).reset_index(drop=True)


def policy_table(cells: pd.DataFrame, judged: pd.DataFrame, meta: Metadata) -> list[Entry]:
    """The changes to a user's kernels. Cells that a table cannot tell apart are one launch."""
    launch = ["symbol", "grid_shape", "block_shape", "cluster_shape", "dynamic_shared_bytes"]
    users = [name for name, record in meta.kernels.items() if record.is_users]
    has_policy = (cells["symbol"] != "") & (cells["cluster_shape"] != NO_CLUSTER)
    known = cells.loc[cells["kernel"].isin(users) & has_policy, ["cell", *launch]]
    return [
        Entry(
            meta.gpu.name,
            LaunchKey(
                row.symbol,
                shape_of(row.grid_shape),
                shape_of(row.block_shape),
                shape_of(row.cluster_shape),
                int(row.dynamic_shared_bytes),
            ),
            row.policy,
            independent_blocks=bool(
                meta.program and meta.program.options.get("independent_blocks")
            ),
            remark=f"{readable_name(row.symbol)}: {row.ratio:.2f} ({row.ratio_low:.2f} to "
            f"{row.ratio_high:.2f}) of its {row.baseline_us:.1f} us under {row.present}",
        )
        for row in as_judged(changes(judged.merge(known), launch)).itertuples()
    ]


def worst_cases(summary: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """For each launch and policy, the cell in which it does worst against the best policy there.

    `worst` is that ratio. A policy is `safe` if that is within the threshold under all the
    `conditions` that were measured.
    """
    rows = as_judged(
        summary[summary["time_us"].notna() & summary["status"].isin(["ok", "incomplete"])]
    )
    worst = rows["time_us"] / rows.groupby("cell")["time_us"].transform("min")
    rows = rows.assign(worst=worst)
    by_launch = rows.groupby(["kernel", "params", *CHOICES, "policy"], dropna=False, sort=False)
    rows = rows.assign(conditions=by_launch["cell"].transform("size"), safe=worst <= 1 + threshold)
    table = rows.loc[
        by_launch["worst"].idxmax(), [*IDENTITY, "policy", "conditions", "worst", "safe"]
    ]
    return table.reset_index(drop=True)


def best(
    cells: pd.DataFrame, summary: pd.DataFrame, samples: pd.DataFrame, meta: Metadata
) -> pd.DataFrame:
    """Each launch and policy that cannot be told from the best of its conditions.

    Rows with one `group` are a tie, and `among` counts what they were chosen from. Launches are
    ranked by their time for each unit of work. Where no work is declared it may grow with the
    grid, so each grid is a group of its own.
    """
    rows = summary[summary["time_us"].notna() & summary["status"].isin(["ok", "incomplete"])]
    arms = pd.Index(meta.arms)

    def series(frame: pd.DataFrame) -> pd.Series:
        return frame["cell"] * len(arms) + arms.get_indexer(frame["policy"].astype(str))

    means = series_means(in_place(samples).assign(series=series(samples)))
    means = means.reindex(series(rows)).set_axis(rows.index)
    work = rows["cell"].map(cells.set_index("cell")["work"])
    group = condition_sets(rows, meta, grid=rows["blocks"][work.isna()])
    cost = np.log(means["mean"] / work.fillna(1))
    tied = _within_reach_of_lowest(cost, means, group, meta.method.threshold)
    # Inside a cell the policies were timed in turns, which tells them apart more finely.
    has_winner = (rows["verdict"] == "faster").groupby(rows["cell"]).transform("any")
    beaten = (rows["verdict"] == "slower") | (
        has_winner & rows["verdict"].isin(["baseline", "same"])
    )
    table = rows[[*IDENTITY, "policy", "time_us"]].assign(
        group=group, among=group.map(group.value_counts())
    )
    return table[tied & ~beaten].sort_values("group", kind="stable").reset_index(drop=True)


def condition_sets(rows: pd.DataFrame, meta: Metadata, **also: pd.Series) -> pd.Series:
    """A number that the rows of one kernel, problem and set of conditions share."""
    keys = rows[["kernel", *CONDITIONS]].assign(problem=problem_settings(rows, meta), **also)
    return keys.groupby(list(keys), dropna=False, sort=False).ngroup()


def problem_settings(rows: pd.DataFrame, meta: Metadata) -> list[str]:
    """Each row's `params` without the choices."""
    return _settings(rows, meta, tunable=False)


def tunable_settings(rows: pd.DataFrame, meta: Metadata) -> list[str]:
    return _settings(rows, meta, tunable=True)


def _settings(rows: pd.DataFrame, meta: Metadata, tunable: bool) -> list[str]:
    def own(kernel: str, params: str) -> str:
        settings, record = split_settings(params), meta.kernels[kernel]
        if meta.tuning and record.launches is not None:
            settings = settings[:-1]  # a tuned function is judged whole, whatever it launches
        return " ".join(s for s in settings if (s.partition("=")[0] in record.tunable) == tunable)

    return list(map(own, rows["kernel"], rows["params"]))


def _within_reach_of_lowest(
    cost: pd.Series, means: pd.DataFrame, group: pd.Series, threshold: float
) -> pd.Series:
    """Whether a cost is not clearly over `threshold` above the lowest in its group.

    The lowest of many is partly luck, so the interval allows for every pair in the group. A few
    processes can agree by luck too, so no error counts as less than is usual in the group.
    """
    lowest = cost.groupby(group).transform("idxmin")
    # The median of estimates from few processes lies well under their mean.
    typical = means["variance"] * means["freedom"] / chdtri(means["freedom"].astype("float64"), 0.5)
    variance = np.fmax(means["variance"], typical.groupby(group).transform("median"))
    size = group.map(group.value_counts())
    freedom = means["freedom"].groupby(group).transform("sum") / len(
        POLICIES
    )  # they share processes
    pairs = np.maximum(size * (size - 1) / 2, 1)
    errors = stdtrit(
        np.maximum(freedom, means["freedom"]).astype("float64"), 1 - (1 - CONFIDENCE) / 2 / pairs
    )
    reach = errors * np.sqrt(variance + lowest.map(variance))
    return ~(cost - lowest.map(cost) - reach > np.log1p(threshold))
