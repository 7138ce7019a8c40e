"""Verdicts as tables of text, for the terminal and for Markdown."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from policybench.analysis.statistics.core import DIFFERENT, VERDICTS
from policybench.analysis.summary import side_by_side
from policybench.report.labels import heading, short_gpu, value_label


def cell_view(rows: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    columns = {heading(axis): [value_label(axis, value) for value in rows[axis]] for axis in axes}
    return pd.DataFrame(columns, rows.index)


def numbers(column: pd.Series, decimals: int) -> list[str]:
    return ["" if pd.isna(value) else f"{value:.{decimals}f}" for value in column]


def intervals(rows: pd.DataFrame, decimals: int = 2) -> list[str]:
    """The intervals as text, rounded outward so that they never contradict the verdict."""
    scale = 10**decimals
    ends = np.floor(rows["ratio_low"] * scale), np.ceil(rows["ratio_high"] * scale)
    bounds = zip(*(numbers(end / scale, decimals) for end in ends), strict=True)
    return [f"{low}-{high}" if low else "" for low, high in bounds]


def verdict_words(rows: pd.DataFrame) -> pd.Series:
    """An unclear verdict with a narrow interval lies on the threshold, and is "about 2% slower"."""
    change = rows["ratio"] - 1
    is_narrow = rows["ratio_high"] - rows["ratio_low"] < 2 * change.abs()
    words = change.map(lambda x: f"about {abs(x):.0%} {'slower' if x > 0 else 'faster'}")
    is_on_threshold = (rows["verdict"] == "unclear") & is_narrow & (change.abs() < 0.1)
    if "status" in rows:
        is_on_threshold &= rows["status"] != "throttled"
    if "graph_ratio" in rows:  # nor if the whole graph moved the other way
        is_on_threshold &= ~((rows["graph_ratio"] - 1) * change < 0)
    return rows["verdict"].mask(is_on_threshold, words)


def verdict_view(verdicts: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    return cell_view(verdicts, [*axes, "policy"]).assign(
        us=numbers(verdicts["time_us"], 1),
        ratio=numbers(verdicts["ratio"], 2),
        interval=intervals(verdicts),
    )


def full_view(verdicts: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    rates = zip(verdicts["throughput"], verdicts["unit"], strict=True)
    return verdict_view(verdicts, axes).assign(
        verdict=verdict_words(verdicts),
        throughput=["" if np.isnan(rate) else f"{rate:,.0f} {unit}" for rate, unit in rates],
    )


def gpus_view(verdicts: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    """A column for each GPU. The index is each row's most extreme clear ratio, or 1."""
    wide = side_by_side(verdicts.assign(verdict=verdict_words(verdicts)))
    baseline = ["baseline"] if verdicts["baseline"].nunique() > 1 else []
    view = cell_view(wide.index.to_frame(index=False), [*axes, "policy", *baseline])
    if wide.empty:
        return view
    for gpu in wide["ratio"]:
        results = zip(wide["ratio", gpu], wide["verdict", gpu], strict=True)
        view[short_gpu(gpu)] = ["" if np.isnan(r) else f"{r:.2f} {word}" for r, word in results]
    words = wide["verdict"].where(wide["verdict"].isin([*DIFFERENT, "same"]))
    if (disagrees := words.nunique(axis=1).to_numpy() > 1).any():
        view["verdicts"] = np.where(disagrees, "disagree", "")
    clear = wide["ratio"].where(wide["verdict"].isin(DIFFERENT), 1.0).to_numpy()
    return view.set_axis(clear[np.arange(len(clear)), np.abs(np.log(clear)).argmax(axis=1)])


def tally_view(verdicts: pd.DataFrame) -> pd.DataFrame:
    keys = ["gpu", "policy"] if verdicts["gpu"].nunique() > 1 else ["policy"]
    flags = pd.DataFrame({verdict: verdicts["verdict"] == verdict for verdict in VERDICTS})
    is_about = verdict_words(verdicts).astype(str).str.startswith("about")
    if is_about.any():
        flags.insert(3, "on the threshold", is_about)
        flags["unclear"] &= ~is_about
    labels = verdicts.assign(gpu=verdicts["gpu"].map(short_gpu))
    return flags.groupby([labels[key] for key in keys], sort=False).sum().reset_index()
