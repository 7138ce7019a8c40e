"""Whether one launch gets the same verdict on several GPUs, or under several conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from policybench.analysis.statistics.core import DIFFERENT
from policybench.model.axes import CELL_COLUMNS

WIDE_GAP = 1.05


@dataclass(frozen=True, eq=False)
class Agreement:
    compared: int
    """How many pairs of launch and policy have a clear verdict in two settings or more."""
    opposite: int
    """How many of those pairs are faster in one setting and slower in another."""
    differing: pd.DataFrame
    """The verdicts of the pairs that disagree or lie far apart.

    `launch_number` sorts the widest gap first.
    """
    count: int
    """How many pairs have two clear verdicts that disagree."""


def agreement(verdicts: pd.DataFrame, across: Sequence[str]) -> Agreement:
    keys = [c for c in ("gpu", *CELL_COLUMNS, "policy", "baseline") if c not in across]
    launch = verdicts.groupby(keys, dropna=False, sort=False).ngroup()
    clear = verdicts[verdicts["verdict"] != "unclear"].groupby(launch)
    differs = clear["verdict"].nunique() > 1
    every = verdicts.groupby(launch)
    gap = every["ratio"].max() / every["ratio"].min()
    is_wide = (gap > WIDE_GAP) & gap.index.isin(differs.index)
    gap = gap[is_wide | differs.reindex(gap.index, fill_value=False)]
    number = launch.map(gap.rank(method="first", ascending=False))
    directions = (
        verdicts["verdict"].where(verdicts["verdict"].isin(DIFFERENT)).groupby(launch).nunique()
    )
    rows = verdicts.assign(launch_number=number, disagrees=launch.isin(differs.index[differs]))
    rows = rows.dropna(subset="launch_number")
    return Agreement(
        int((clear.size() > 1).sum()),
        int((directions > 1).sum()),
        rows.sort_values("launch_number", kind="stable"),
        int(differs.sum()),
    )
