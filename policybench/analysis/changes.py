"""Which launches should change policy, and to which."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from policybench.analysis.ranking import IDENTITY, failed_somewhere
from policybench.model.axes import NO_CLUSTER
from policybench.model.launches import KEY_COLUMNS, LaunchKey
from policybench.model.metadata import Metadata
from policybench.model.policies import POLICIES, UNSET
from policybench.model.rule import Rule
from policybench.model.symbols import readable_name


def fastest_clear_wins(judged: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """For each value of `keys` that has a faster verdict, the row with the lowest ratio."""
    wins = judged[judged["verdict"] == "faster"]
    ranked = wins.loc[wins["ratio"].sort_values(kind="stable").index]
    return ranked.drop_duplicates(list(keys)).sort_index()


def against_policy_in_force(
    cells: pd.DataFrame, meta: Metadata, against: Callable[[str], pd.DataFrame]
) -> pd.DataFrame:
    """Each policy of each sound cell, judged against the one that its launch has now: `present`.

    That is the baseline, unless the user's code chose another. `node` then names its kernel.
    `against` gives the run's verdicts against an arm.
    """
    method = meta.method
    has_run = cells["status"].isin(["ok", "incomplete"]) & ~failed_somewhere(cells)
    sound = cells.loc[has_run, IDENTITY]
    records = [(meta.kernels[row.kernel], row.params) for row in sound.itertuples()]
    launches = [record.launch_of(params) for record, params in records]
    sound = sound.assign(
        node=[launch.node if launch else "" for launch in launches],
        present=[record.policy_in_force(params, method.baseline) for record, params in records],
    ).dropna(subset="present")
    unmeasured = UNSET if UNSET in method.policy else method.baseline
    is_an_arm = sound["present"].isin(method.policy) & (method.baseline != UNSET)
    by_arm = sound.groupby(sound["present"].where(is_an_arm, unmeasured))
    judged = [group[["cell"]].merge(against(str(arm))) for arm, group in by_arm]
    table = sound.merge(pd.concat(judged or [against(method.baseline)[:0]]), on="cell")
    return table[table["policy"].isin(POLICIES) & (table["policy"] != table["present"])]


def changes(judged: pd.DataFrame, launch: Sequence[str]) -> pd.DataFrame:
    """A row for each launch that should change policy, with the cell in which that gains most.

    The new policy clearly beats the present one under some conditions, and loses under none.
    `judged` is against the policy in force, and its `launch` columns identify a launch.
    """
    by_policy = [judged[column] for column in (*launch, "policy")]
    loses = (judged["verdict"] == "slower").groupby(by_policy, dropna=False).transform("any")
    return fastest_clear_wins(judged[~loses.astype(bool)], launch).reset_index(drop=True)


def policy_table(cells: pd.DataFrame, judged: pd.DataFrame, meta: Metadata) -> list[Rule]:
    """The changes to a user's kernels. Cells that a table cannot tell apart are one launch."""
    kernels = [n for n, each in meta.kernels.items() if each.gets_rules and not each.is_cooperative]
    has_policy = (cells["symbol"] != "") & (cells["cluster_shape"] != NO_CLUSTER)
    known = cells.loc[cells["kernel"].isin(kernels) & has_policy, ["cell", *KEY_COLUMNS]]
    rules = []
    for row in changes(judged.merge(known), KEY_COLUMNS).itertuples():
        key = LaunchKey.of_cell(row)
        is_independent = meta.kernels[row.kernel].has_independent_blocks
        rules.append(
            Rule.spanning(meta.gpu.name, key, key, row.policy, is_independent, remark(row))
        )
    return rules


def remark(row: Any) -> str:
    """What a table says beside a rule."""
    return (
        f"{readable_name(row.symbol)}: {row.ratio:.2f} ({row.ratio_low:.2f} to "
        f"{row.ratio_high:.2f}) of its {row.baseline_us:.1f} us under {row.present}"
    )
