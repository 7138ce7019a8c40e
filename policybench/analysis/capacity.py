"""How many blocks fit on a GPU at once under each policy. Needs no GPU."""

import itertools
import math
from collections.abc import Sequence

import pandas as pd

from policybench.gpu.policies import MOST_BLOCKS_PER_SM, SHARES_SMS


def resident_clusters(groups: Sequence[int], size: int, blocks_per_sm: int, policy: str) -> int:
    """A cluster stays inside one group of SMs, and leftover room in a group goes unused."""
    slots = min(blocks_per_sm, MOST_BLOCKS_PER_SM)
    return sum(group * slots // size for group in groups if SHARES_SMS[policy] or group >= size)


def capacity(
    groups: Sequence[int],
    sizes: Sequence[int],
    occupancies: Sequence[int],
    grids: Sequence[int | None],
) -> pd.DataFrame:
    """A row for each launch and policy. A grid of None is one wave, by the count of SMs."""
    rows = []
    for size, occupancy, asked in itertools.product(sizes, occupancies, grids):
        slots = sum(groups) * min(occupancy, MOST_BLOCKS_PER_SM)
        blocks = size * (math.ceil(asked / size) if asked else max(1, slots // size))
        fits = {p: size * resident_clusters(groups, size, occupancy, p) for p in SHARES_SMS}
        waves = {policy: math.ceil(blocks / fit) if fit else None for policy, fit in fits.items()}
        rows += [
            {
                "cluster_size": size,
                "blocks_per_sm": occupancy,
                "blocks": blocks,
                "policy": policy,
                "resident_clusters": fit // size,
                "resident_blocks": fit,
                "waves": waves[policy],
                "last_wave_blocks": (blocks - 1) % fit + 1 if fit else None,
                "nearest_full_grid": fit * max(1, round(blocks / fit)) if fit else None,
                "matters": _matters(set(fits.values()), set(waves.values()), size, occupancy),
            }
            for policy, fit in fits.items()
        ]
    counts = ("waves", "last_wave_blocks", "nearest_full_grid")
    return pd.DataFrame(rows).astype(dict.fromkeys(counts, "Int64"))


def _matters(fits: set[int], waves: set[int | None], size: int, occupancy: int) -> str:
    if len(waves) > 1:
        return "likely"
    # With equal waves, the policies can still load the SMs differently.
    return "possibly" if len(fits) > 1 or (size > 2 and occupancy > 1) else "unlikely"
