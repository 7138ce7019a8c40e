"""Put a watched program's cells in order along the grid, and say which are neighbours.

A line is the cells of one kernel that differ only in one side of the grid, or in shared memory, or
in both together.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

_SIDES = ["x", "y", "z"]
_MAY_VARY = [*([side] for side in _SIDES), ["shared"], *([side, "shared"] for side in _SIDES)]
_WIDEST_GAP_IN_WAVES, _WIDEST_GAP_IN_SIZE = 0.25, 0.05


def in_lines(cells: pd.DataFrame) -> pd.DataFrame:
    """The measured cells in order, with their `line`, and how each follows the one before.

    A cell that `joins` that one is near enough for a rule to cover the grids between them. It is
    an `edge` if it needs more waves under either policy. `cells` has each one's `key`, its `other`
    policy, the clusters that `fit` and its `other_fit`, and whether it `is_measured` or
    `is_left_alone`.
    """
    rows = dict(zip(cells.index, cells.itertuples(), strict=True))
    found = []
    for line, members in enumerate(_lines(cells["key"])):
        before: Any = None
        for row in (rows[cell] for cell in members):
            if row.is_left_alone:
                before = None
            elif row.is_measured:
                joins = before is not None and _are_neighbours(before, row)
                edge = joins and _waves(before, before.key.clusters) != _waves(
                    row, row.key.clusters
                )
                found.append((row.Index, line, joins, edge))
                before = row
    types = {"cell": int, "line": int, "joins": bool, "edge": bool}
    places = pd.DataFrame(found, columns=[*types]).astype(types)
    return places.set_index("cell").join(cells)


def _lines(keys: pd.Series) -> Iterator[list[int]]:
    kernels: dict[object, dict[int, dict[str, int]]] = {}
    for cell, key in keys.items():
        place = {**dict(zip(_SIDES, key.grid, strict=True)), "shared": key.shared_bytes}
        kernels.setdefault((key.symbol, key.block, key.cluster), {})[cell] = place
    for places in kernels.values():
        ways = (_lines_along(places, varying) for varying in _MAY_VARY)
        yield from min(filter(None, ways), key=len)


def _lines_along(places: dict[int, dict[str, int]], varying: list[str]) -> list[list[int]]:
    """None at all if two things vary, but the second does not grow with the first."""
    lines: dict[object, list[tuple[list[int], int]]] = {}
    for cell, place in places.items():
        fixed = tuple(value for name, value in place.items() if name not in varying)
        lines.setdefault(fixed, []).append(([place[name] for name in varying], cell))
    for line in lines.values():
        line.sort()
        for (before, _), (after, _) in itertools.pairwise(line):
            if before != after and (before[0] == after[0] or before[-1] > after[-1]):
                return []
    return [[cell for _, cell in line] for line in lines.values()]


def _are_neighbours(before: Any, after: Any) -> bool:
    if (before.other, before.fit, before.other_fit) != (after.other, after.fit, after.other_fit):
        return False
    first, last = before.key.clusters, after.key.clusters
    if last - first > max(_WIDEST_GAP_IN_WAVES * after.fit, _WIDEST_GAP_IN_SIZE * last, 1):
        return False
    # The other policy may cost a wave at a grid between them, which nobody has seen.
    fit = int(after.other_fit)
    ends = [_waves_saved(after, clusters) for clusters in (first, last)]
    overflows = range(math.ceil(first / fit) * fit + 1, last, fit)
    return all(_waves_saved(after, clusters) >= min(ends) for clusters in overflows)


def _waves(row: Any, clusters: int) -> tuple[int, int]:
    return math.ceil(clusters / row.fit), math.ceil(clusters / row.other_fit)


def _waves_saved(row: Any, clusters: int) -> int:
    present, other = _waves(row, clusters)
    return present - other
