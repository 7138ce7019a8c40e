"""What to change in a watched program: its rules in words, as pictures and as code."""

from collections.abc import Iterator, Mapping

import pandas as pd

from policybench.analysis.judges.watch import WatchedResults
from policybench.model.launches import LaunchKey
from policybench.model.rule import blocks_text
from policybench.model.values import counted, shape_name
from policybench.report.labels import percent
from policybench.report.text.band_chart import BandChart
from policybench.report.text.blocks import Block
from policybench.report.text.rule_code import rule_code

_MOST_RULES, _MOST_CHARTS, _MOST_AS_CODE = 12, 2, 2
_FEWEST_TO_DRAW = 8


def rule_blocks(
    results: WatchedResults, names: Mapping[str, str], everything: bool
) -> Iterator[Block]:
    rules = results.bands[results.bands["verdict"] == "faster"]
    shown = (
        rules
        if everything
        else rules.sort_values("saves", ascending=False)[:_MOST_RULES].sort_index()
    )
    lines = sorted(shown.groupby(["line", "policy"]), key=lambda each: -each[1]["saves"].sum())
    for place, ((line, policy), own) in enumerate(lines):
        yield Block(spare=4)
        yield Block(_launch_text(results, own.iloc[0], names), "strong")
        for row in own.itertuples():
            yield Block(
                f"  {_range_text(row.first, row.last)}: {policy}, {row.baseline_us:.1f} to "
                f"{row.time_us:.1f} us"
                + ("" if pd.isna(row.saves) else f", which saves {percent(row.saves)}")
            )
        if (everything or place < _MOST_CHARTS) and (chart := band_chart(results, line, names)):
            yield Block(chart=chart, spare=4 if place else 0)
        if everything or place < _MOST_AS_CODE:
            ranges = [*zip(own["first"], own["last"], strict=True)]
            yield Block(rule_code(ranges, policy), "code", spare=4 if place else 0)
    if everything and pd.notna(results.saving.low) and len(rules):
        yield Block(
            "Each rule's saving is from the launches that chose it, and the total is from other "
            "launches, so they need not add up exactly."
        )
    if not everything and (len(lines) > _MOST_AS_CODE or len(shown) < len(rules)):
        yield Block(
            f"`show --all` has all {counted(len(rules), 'rule')}, each as code too.",
            spare=4 * (len(shown) == len(rules)),
        )


def band_charts(results: WatchedResults, names: Mapping[str, str]) -> list[tuple[str, BandChart]]:
    """Each with its kernel's symbol. Those with rules come first."""
    bands = results.bands.sort_values("verdict", key=lambda each: each != "faster", kind="stable")
    lines = bands.drop_duplicates("line").itertuples()
    return [(row.symbol, chart) for row in lines if (chart := band_chart(results, row.line, names))]


def band_chart(results: WatchedResults, line: int, names: Mapping[str, str]) -> BandChart | None:
    cells = results.along_grids[results.along_grids["line"] == line]
    if cells["params"].nunique() < _FEWEST_TO_DRAW:
        return None
    by_grid = cells["key"].iloc[0].blocks != cells["key"].iloc[-1].blocks

    def size(key: LaunchKey) -> int:
        return key.blocks if by_grid else key.shared_bytes

    bands = results.bands[results.bands["line"] == line]
    policies = " or ".join(dict.fromkeys(bands["policy"]))
    return BandChart(
        f"{_launch_text(results, bands.iloc[0], names)}: its time under {policies} over its time "
        "now, so that under 1 is faster.",
        "blocks" if by_grid else "shared bytes",
        [(size(row.key), 1 + row.change_us / row.base_us) for row in cells.itertuples()],
        [
            (size(row.first), size(row.last), row.ratio)
            for row in bands.dropna(subset="ratio").itertuples()
        ],
        [
            (size(row.first), size(row.last))
            for row in bands.itertuples()
            if row.verdict == "faster"
        ],
    )


def _launch_text(results: WatchedResults, band: pd.Series, names: Mapping[str, str]) -> str:
    """Its block and its shared memory are named where they tell it from other launches."""
    key, cells = band["first"], results.along_grids
    is_alike = [(each.symbol, each.cluster) == (key.symbol, key.cluster) for each in cells["key"]]
    others = cells["key"][pd.Series(is_alike, cells.index) & (cells["line"] != band["line"])]
    parts = [names[key.symbol], f"in clusters of {shape_name(key.cluster)}"]
    if any(each.block != key.block for each in others):
        parts.append(f"{shape_name(key.block)} threads")
    if any(each.shared_bytes != key.shared_bytes for each in others):
        parts.append(f"{key.shared_bytes:,} shared bytes")
    return ", ".join(parts)


def _range_text(first: LaunchKey, last: LaunchKey) -> str:
    text = f"{blocks_text(first, last)} blocks"
    if first.shared_bytes == last.shared_bytes:
        return text
    return f"{text} with {first.shared_bytes:,} to {last.shared_bytes:,} shared bytes"
