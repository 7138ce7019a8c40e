"""A stored heuristic, with its figures from the sizes that it was not fitted to."""

import numpy as np
import pandas as pd
from msgspec.structs import replace

from policybench.analysis.results import Results
from policybench.analysis.statistics.core import Estimate
from policybench.tuning.heuristics.heuristic import Heuristic
from policybench.tuning.heuristics.tree import Fitted, Node, Test, Trial, passes


def confirmed(results: Results, fitted: Fitted) -> Heuristic:
    """A leaf whose launch failed there, or clearly lost, gives way to the present launch."""
    times = _process_means(results)
    cells = results.tables.cells
    failed = set(cells["cell"][cells["status"].isin(["failed", "skipped"])])

    def checked(path: tuple[Test, ...], leaf: Node) -> Node:
        trials = [t for t in fitted.trials if t.chosen and passes(path, t.size)]
        trials = [t for t in trials if not t.present or t.present[0] not in failed]
        if any(t.chosen and t.chosen[0] in failed for t in trials):
            return Node()
        rows = _by_process([t for t in trials if t.is_held_out and t.present], fitted, times)
        loses = len(rows) and _gain(rows, 1)[2] < -results.meta.method.threshold / 2
        return Node() if loses else leaf

    fitted = replace(fitted, tree=fitted.tree.with_leaves(checked))
    rows = _by_process([trial for trial in fitted.trials if trial.is_held_out], fitted, times)
    if rows.empty:
        columns = [*fitted.bounds, "weight", "time_us", "present_us", "ratio", "over_best"]
        return Heuristic(fitted, pd.DataFrame(columns=columns))
    means = rows.groupby("trial").mean().drop(columns=["replicate", "ratio", "size"])
    sizes = pd.DataFrame([trial.size for trial in fitted.trials if trial.is_held_out])
    by_size = sizes.join(means, how="inner").assign(
        ratio=means["time_us"] / means["present_us"],
        over_best=means["time_us"] / means["best_us"],
    )
    sampled_share = rows["size"].nunique() / fitted.size_count
    gain = _gain(rows, min(sampled_share, 1))
    return Heuristic(fitted, by_size.drop(columns="best_us").reset_index(drop=True), True, gain)


def _process_means(results: Results) -> pd.DataFrame:
    """A row for each cell and policy, and a column for each replicate, for each unit of work."""
    samples = results.judged_samples.astype({"policy": str})
    means = samples.groupby(["cell", "policy", "replicate"])["time_us"].mean().unstack()
    work = {
        row.cell: results.meta.kernels[row.kernel].work_to_rank_by(row.work)
        for row in results.tables.cells.itertuples()
    }
    cell = means.index.get_level_values("cell")
    policy = means.index.get_level_values("policy")
    means = means.div(cell.map(work).to_numpy(float), axis=0)
    return means[policy.isin(results.meta.method.policy)]


def _by_process(trials: list[Trial], fitted: Fitted, times: pd.DataFrame) -> pd.DataFrame:
    """A size has one trial for each set of conditions."""
    rows = []
    sizes = [trial.size for trial in trials]
    cell = times.index.get_level_values("cell")
    for number, trial in enumerate(trials):
        chosen = trial.chosen if fitted.launch_at(trial.size) else trial.present
        if chosen not in times.index or (trial.present and trial.present not in times.index):
            continue
        table = pd.DataFrame({"time_us": times.loc[chosen]}).dropna()
        rows.append(
            table.assign(
                trial=number,
                size=sizes.index(trial.size),
                weight=trial.weight,
                present_us=times.loc[trial.present] if trial.present else np.nan,
                best_us=times[cell.isin(trial.cells)].mean(axis=1).min(),
            ).reset_index()
        )
    if not rows:
        return pd.DataFrame()
    table = pd.concat(rows, ignore_index=True)
    return table.assign(ratio=table["time_us"] / table["present_us"])


def _gain(rows: pd.DataFrame, sampled_share: float) -> tuple[float, float, float]:
    """Its error has the scatter of the processes, and that of having timed only some sizes."""
    rows = rows.dropna(subset="ratio")
    if not rows["weight"].sum():
        return np.nan, np.nan, np.nan
    trials = rows.groupby(["size", "trial"])[["time_us", "present_us", "weight"]].mean()
    sizes = trials.groupby("size").mean()
    ratios = (trials["time_us"] / trials["present_us"]).groupby("size").mean()
    shares = sizes["weight"] / sizes["weight"].sum()
    mean = float(shares @ ratios)
    weighted = (rows["ratio"] * rows["weight"]).groupby(rows["replicate"]).sum()
    by_process = weighted / rows.groupby("replicate")["weight"].sum()
    degrees = np.array([len(by_process) - 1, len(sizes) - 1]).clip(min=1)
    of_sizes = (shares**2 @ (ratios - mean) ** 2) * len(sizes) / degrees[1] * (1 - sampled_share)
    errors = np.array([np.nan_to_num(by_process.sem()), np.sqrt(of_sizes)])
    margin = float(Estimate(np.zeros(2), errors, degrees).sum().margin())
    return 1 - mean, 1 - mean - margin, 1 - mean + margin
