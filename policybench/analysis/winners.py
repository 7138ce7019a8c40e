"""Which policy to use."""

import pandas as pd

from policybench.kernels.own.target import NODE


def best_per_cell(summary: pd.DataFrame) -> pd.DataFrame:
    """Each measured cell's fastest clear winner, or else its baseline."""
    candidates = summary[summary["verdict"].isin(["faster", "baseline"])]
    return candidates.sort_values("time_us").drop_duplicates(["gpu", "cell"]).sort_index()


def winning_policies(summary: pd.DataFrame, kernels: pd.DataFrame) -> dict[str, str]:
    """For a captured function: the kernels that should change policy, and to what.

    A kernel keeps its present policy unless another clearly beats it. With several cache modes,
    the first decides.
    """
    winners = {}
    for launch in kernels.itertuples():
        params = f"{launch.params} {NODE}={launch.node}".strip()
        rows = summary[summary["params"] == params]
        rows = rows[rows["cell"] == rows["cell"].min()].set_index("policy", drop=False)
        for best in best_per_cell(rows).itertuples():
            present = rows["verdict"].get(launch.policy)
            beaten = present == "slower" or (best.verdict == "faster" and present != "faster")
            if beaten and best.policy != "UNSET":
                winners[launch.node] = best.policy
    return winners
