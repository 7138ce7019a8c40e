"""What to change in a watched program: its rules in words, as pictures and as code."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from policybench.model.launches import LaunchKey
from policybench.model.policies import UNSET
from policybench.model.rule import blocks_text
from policybench.model.values import counted, shape_name
from policybench.programs.watch.judge import WatchedResults
from policybench.programs.watch.rule_code import rule_code
from policybench.report.chart import BLUE, GREY, RED, Chart, Mark, Scale, dot, strip_chart
from policybench.report.labels import percent
from policybench.report.text.blocks import Block

_MOST_RULES, _MOST_CHARTS, _MOST_AS_CODE = 12, 2, 2
_FEWEST_TO_DRAW, _LEAST_SPREAD, _MOST_DOTS = 8, 0.05, 100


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
    for place, ((line, policy), line_rules) in enumerate(lines):
        yield Block(drop_priority=4)
        yield Block(_launch_text(results, line_rules.iloc[0], names), "strong")
        for row in line_rules.itertuples():
            yield Block(
                f"  {_range_text(row.first, row.last)}: {policy}, {row.baseline_us:.1f} to "
                f"{row.time_us:.1f} us"
                + ("" if pd.isna(row.saves) else f", {percent(row.saves)} of working time"),
                inside=[*_evidence(results, row)] if everything else (),
            )
        if (everything or place < _MOST_CHARTS) and (chart := band_chart(results, line, names)):
            yield Block(chart=chart)
        if everything or place < _MOST_AS_CODE:
            ranges = [*zip(line_rules["first"], line_rules["last"], strict=True)]
            yield Block(
                rule_code(ranges, policy, results.meta.gpu.name),
                "code",
                drop_priority=4 if place else 0,
            )
    if everything and pd.notna(results.saving.low) and len(rules):
        yield Block(
            "Each rule's saving is from the launches that chose it, and the total is from other "
            "launches, so they need not add up exactly."
        )
    if not everything and (len(lines) > _MOST_AS_CODE or len(shown) < len(rules)):
        yield Block(
            f"`show --all` has all {counted(len(rules), 'rule')}, each as code too.",
            drop_priority=4 * (len(shown) == len(rules)),
        )


def _evidence(results: WatchedResults, band: Any) -> Iterator[Block]:
    """A rule's own interval, and the reason and the samples of its most launched shape."""
    yield Block(
        f"    Its ratio is {band.ratio:.3f} (95% interval: {band.ratio_low:.3f} to "
        f"{band.ratio_high:.3f}), from {counted(band.launches, 'launch')}."
    )
    cells = results.along_grids[results.along_grids["band"] == band.Index]
    cell = cells["launches"].idxmax()
    key = cells["key"][cell]
    placement, samples = (
        t[t["cell"] == cell] for t in (results.tables.placement, results.tables.samples)
    )
    fits = placement.set_index("policy")["resident_clusters"].dropna()
    now, then = (int(fits.get(policy, 0)) for policy in (UNSET, band.policy))
    if now and then:
        waves_now, waves_then = (math.ceil(key.clusters / fit) for fit in (now, then))
        yield Block(
            f"    Why: it has {key.clusters:,} clusters. {now:,} fit at once now, and {then:,} "
            f"under {band.policy}. That saves a wave."
            if waves_then < waves_now
            else "    It needs as many waves either way, so the gain is from where its blocks land."
        )
    strips = {
        label: [
            dot(us, style, f"{us:.1f} us") for us in times.iloc[:: 1 + len(times) // _MOST_DOTS]
        ]
        for label, policy, style in (("now", UNSET, "same"), (band.policy, band.policy, "faster"))
        if len(times := samples["time_us"][samples["policy"] == policy])
    }
    if strips:
        caption = f"A dot is one traced launch of {counted(key.blocks, 'block')}."
        yield Block(chart=strip_chart(caption, "the kernel's duration, us", strips))


def band_charts(results: WatchedResults, names: Mapping[str, str]) -> list[tuple[str, Chart]]:
    """Each with its kernel's symbol. Those with rules come first."""
    bands = results.bands.sort_values("verdict", key=lambda each: each != "faster", kind="stable")
    lines = bands.drop_duplicates("line").itertuples()
    return [(row.symbol, chart) for row in lines if (chart := band_chart(results, row.line, names))]


def band_chart(results: WatchedResults, line: int, names: Mapping[str, str]) -> Chart | None:
    cells = results.along_grids[results.along_grids["line"] == line]
    if cells["params"].nunique() < _FEWEST_TO_DRAW:
        return None
    by_grid = cells["key"].iloc[0].blocks != cells["key"].iloc[-1].blocks

    def size(key: LaunchKey) -> int:
        return key.blocks if by_grid else key.shared_bytes

    bands = results.bands[results.bands["line"] == line]
    policies = " or ".join(dict.fromkeys(bands["policy"]))
    unit = "blocks" if by_grid else "shared bytes"
    sizes = cells["key"].map(size)
    ratios = 1 + cells["change_us"] / cells["base_us"]
    rules = bands[bands["verdict"] == "faster"]
    # A few stray shapes do not set the scale.
    low = max(min(ratios.quantile(0.05), 1, *rules["ratio"]) - _LEAST_SPREAD, 0)
    high = max(ratios.quantile(0.95), 1) + _LEAST_SPREAD
    pad = (sizes.max() - sizes.min()) / 250

    marks = [Mark("line", sizes.min(), 1, GREY, sizes.max(), 1, size=1)]
    for row in bands.dropna(subset="ratio").itertuples():
        first = size(row.first) - pad
        last = size(row.last) + pad
        if row.verdict == "faster":
            title = f"A rule: {size(row.first)} to {size(row.last)} {unit}"
            marks.append(Mark("box", first, low, BLUE, last, high, title, opacity=0.25))
        marks.append(Mark("line", first, row.ratio, RED, last, row.ratio))
    for at, ratio in zip(sizes, ratios, strict=True):
        marks.append(Mark("dot", at, ratio, GREY, title=f"{at} {unit}: {ratio:.3f}", size=2))
    caption = (
        f"{_launch_text(results, bands.iloc[0], names)}: its time under {policies} over its time "
        "now, so that under 1 is faster. A dot is one launch shape, a line pools its neighbours, "
        "and a shaded band is a rule."
    )
    return Chart(caption, Scale.over(unit, sizes), Scale.over("ratio", [low, high]), marks)


def _launch_text(results: WatchedResults, band: pd.Series, names: Mapping[str, str]) -> str:
    """Its block and its shared memory are named where they tell it from other launches."""
    key = band["first"]
    cells = results.along_grids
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
