"""How many blocks fit on a GPU at once under each policy. Needs no GPU."""

import itertools
import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from policybench.errors import UsageError
from policybench.model.policies import POLICIES, Topology
from policybench.model.values import neighbour_parts

_DRAWS, _GRANULE_SMS = 101, 8


def capacity(
    topology: Topology,
    sizes: Sequence[int],
    occupancies: Sequence[int],
    grids: Sequence[int | None],
    neighbours: Sequence[str],
    partitions: Sequence[int | None],
) -> pd.DataFrame:
    """A row for each launch and policy. A grid of None is SMs x blocks per SM.

    With a neighbour, each count is the median over random draws of the SMs that it holds.
    """
    rows = []
    for neighbour, sms in itertools.product(neighbours, partitions):
        usable = partitioned(topology, sms) if sms else topology
        draws = _topologies_beside_neighbour(usable, neighbour_parts(neighbour)[1])
        for size, wanted, asked in itertools.product(sizes, occupancies, grids):
            occupancy = min(wanted, topology.most_blocks_per_sm)
            clusters = (
                math.ceil(asked / size) if asked else max(1, len(usable.sms) * occupancy // size)
            )
            launch = {"cluster_size": size, "blocks_per_sm": wanted, "blocks": size * clusters}
            setting = {"occupancy": occupancy, "neighbour": neighbour, "sms": sms}
            rows += [
                launch | row | setting
                for row in _policy_rows(draws, size, occupancy, size * clusters)
            ]
    counts = ("waves", "last_wave_blocks", "nearest_full_grid", "sms")
    return pd.DataFrame(rows).astype(dict.fromkeys(counts, "Int64"))


def partitioned(topology: Topology, sms: int) -> Topology:
    """The topology of a green context of `sms` SMs, as Hopper's driver makes it.

    The driver hands out granules of 8 SMs, which no cluster can straddle. Once the granules run
    out, it adds the rest of the large SM groups, and then the small groups.
    """
    if sms > len(topology.sms):
        raise UsageError(f"sms: {sms} is more than this GPU has. Use up to {len(topology.sms)}.")
    granted_sms = _GRANULE_SMS * math.ceil(sms / _GRANULE_SMS)
    if granted_sms >= len(topology.sms):
        return topology
    granules: list[list[int]] = []
    leftovers = []
    for group in topology.sm_ids:
        whole = len(group) // _GRANULE_SMS * _GRANULE_SMS
        granules += [group[start : start + _GRANULE_SMS] for start in range(0, whole, _GRANULE_SMS)]
        leftovers.append((granules[-1] if whole else None, group[whole:]))
    groups = granules[: granted_sms // _GRANULE_SMS]
    for granule, rest in leftovers:
        if rest and sum(map(len, groups)) + len(rest) <= granted_sms:
            if granule is None:
                groups.append(rest)
            else:
                granule.extend(rest)
    return replace(topology, sm_ids=groups)


def _topologies_beside_neighbour(topology: Topology, held: int) -> list[Topology]:
    if held >= len(topology.sms):
        raise UsageError(
            f"neighbour: holding {held} of the {len(topology.sms)} SMs leaves none free. Use fewer."
        )
    rng = random.Random(0)
    return [topology.beside(topology.draw(held, rng)) for _ in range(_DRAWS if held else 1)]


def _policy_rows(
    draws: Sequence[Topology], size: int, occupancy: int, blocks: int
) -> list[dict[str, object]]:
    counts = {
        p: [size * each.resident_clusters(size, occupancy, p) for each in draws] for p in POLICIES
    }
    fits = {policy: statistics.median_low(each) for policy, each in counts.items()}
    waves = {policy: math.ceil(blocks / fit) if fit else None for policy, fit in fits.items()}
    return [
        {
            "policy": policy,
            "resident_clusters": fit // size,
            "resident_blocks": fit,
            "waves": waves[policy],
            "last_wave_blocks": (blocks - 1) % fit + 1 if fit else None,
            "nearest_full_grid": fit * max(1, round(blocks / fit)) if fit else None,
            "matters": _whether_policy_matters(
                set(fits.values()), set(waves.values()), size, occupancy
            ),
            "fewest_resident_blocks": min(counts[policy]),
            "most_resident_blocks": max(counts[policy]),
        }
        for policy, fit in fits.items()
    ]


def _whether_policy_matters(
    fits: set[int], waves: set[int | None], size: int, occupancy: int
) -> str:
    if len(waves) > 1:
        return "likely"
    # With equal waves, the policies can still load the SMs differently.
    return "possibly" if len(fits) > 1 or (size > 2 and occupancy > 1) else "unlikely"
