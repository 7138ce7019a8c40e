"""What else to try in a watched program, beside a policy. These are estimates, and not timed."""

import math
import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from policybench.model.launches import Launch
from policybench.programs.watch.shares import GAINS

_FEW_WAVES, _SMALL_LAST_WAVE = 4, 0.25
_LEAST_AT_STAKE = 0.005
# Hopper starts a block of an explicit cluster about every 2.5 ns, and a plain one every 0.9 ns.
_BOUND_BY_STARTS_NS, _PLAIN_START_NS = 3.5, 0.9
_CLOSED = re.compile(
    r"nvjet|cublas|cudnn|xmma|cusparse|cufft|nccl|^cutlass3x_|^sm\d+_", re.IGNORECASE
)


@dataclass(frozen=True)
class Advice:
    symbol: str
    at_stake: float
    """The most that it could save, as a share of all kernels' time."""
    text: str
    """About the costliest of its shapes."""
    shapes: int
    loses_a_wave: bool

    @property
    def is_closed(self) -> bool:
        """Whether it is a vendor's kernel, whose launch a user cannot change."""
        return bool(_CLOSED.search(self.symbol))


def launch_advice(by_shape: pd.DataFrame) -> list[Advice]:
    """At most one piece for each kernel and fault, with the most at stake first."""
    alike: dict[tuple[str, bool], list[tuple[float, str]]] = {}
    for row in by_shape.itertuples():
        fault = _cluster_of_one(row) or _lost_wave(row)
        if fault:
            share, text, loses_a_wave = fault
            alike.setdefault((row.symbol, loses_a_wave), []).append((share * row.share, text))
    found = [
        Advice(symbol, sum(share for share, _ in faults), max(faults)[1], len(faults), loses_a_wave)
        for (symbol, loses_a_wave), faults in alike.items()
    ]
    found.sort(key=lambda each: -each.at_stake)
    return [each for each in found if each.at_stake >= _LEAST_AT_STAKE]


def _lost_wave(row: Any) -> tuple[float, str, bool] | None:
    launch: Launch = row.launch
    size = math.prod(launch.cluster or ())
    fit = launch.resident_clusters
    if not fit or row.outcome == GAINS:
        return None
    clusters = launch.blocks // size
    waves = math.ceil(clusters / fit)
    full = fit * (waves - 1)
    if not 1 < waves <= _FEW_WAVES or clusters - full > _SMALL_LAST_WAVE * fit:
        return None
    text = f"Only {fit * size:,} of its {launch.blocks:,} blocks fit at once, so it needs "
    grid = f"a grid of {full * size:,} blocks"
    if waves > 2:
        text += f"{waves} waves, the last nearly empty. With {grid} it would need {waves - 1}."
    elif smaller := max((each for each in range(1, size) if size % each == 0), default=0):
        # Wherever one cluster fits, so do the smaller ones that it divides into.
        fewer = f"a cluster size of {smaller} ({clusters * smaller:,} blocks) in place of {size}"
        text += f"a second wave. Try {fewer}, or {grid}."
    else:
        text += f"a second wave. Try {grid}."
    return 1 - clusters / fit / waves, text, True


def _cluster_of_one(row: Any) -> tuple[float, str, bool] | None:
    launch: Launch = row.launch
    block_ns = 1000 * row.base_us / launch.blocks
    is_many = launch.blocks >= 2 * (launch.resident_clusters or launch.blocks)
    if (
        launch.cluster != (1, 1, 1)
        or not is_many
        or not _PLAIN_START_NS < block_ns <= _BOUND_BY_STARTS_NS
    ):
        return None
    mended = row.ratio if row.outcome == GAINS else 1
    text = (
        f"It asks for a cluster of 1, which slows the start of each of its {launch.blocks:,} short "
        "blocks. Launch it with no cluster attribute."
    )
    return max(mended - _PLAIN_START_NS / block_ns, 0), text, False
