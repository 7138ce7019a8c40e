"""Whether one launch gets the same verdict on several GPUs, or under several conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from policybench.analysis.statistics.core import DIFFERENT
from policybench.model.axes import CELL_COLUMNS


@dataclass(frozen=True, eq=False)
class Agreement:
    compared: int
    """How many pairs of launch and policy have a clear verdict in two settings or more."""
    opposite: int
    """How many of those pairs are faster in one setting and slower in another."""
    differing: pd.DataFrame
    """The verdicts of the pairs that disagree. `launch_number` sorts the widest gap first."""

    @property
    def count(self) -> int:
        return int(self.differing["launch_number"].nunique())


def agreement(verdicts: pd.DataFrame, across: Sequence[str]) -> Agreement:
    keys = [c for c in ("gpu", *CELL_COLUMNS, "policy", "baseline") if c not in across]
    launch = verdicts.groupby(keys, dropna=False, sort=False).ngroup()
    clear = verdicts[verdicts["verdict"] != "unclear"].groupby(launch)
    differs = clear["verdict"].nunique() > 1
    gap = (clear["ratio"].max() / clear["ratio"].min())[differs]
    number = launch.map(gap.rank(method="first", ascending=False))
    directions = (
        verdicts["verdict"].where(verdicts["verdict"].isin(DIFFERENT)).groupby(launch).nunique()
    )
    rows = verdicts.assign(launch_number=number).dropna(subset="launch_number")
    return Agreement(
        int((clear.size() > 1).sum()),
        int((directions > 1).sum()),
        rows.sort_values("launch_number", kind="stable"),
    )
