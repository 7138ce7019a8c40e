"""Which nodes of a graph can run at the same time as another. It needs no driver."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple


class Edge(NamedTuple):
    before: Hashable
    after: Hashable
    is_programmatic: bool
    """Whether `after` may start before `before` has ended."""


def runs_alone(node: Hashable, work: Collection[Hashable], edges: Iterable[Edge]) -> bool:
    """Whether every other node of `work` has ended before it starts, or waits for it to end."""
    later = defaultdict(list)
    earlier = defaultdict(list)
    for edge in edges:
        if edge.is_programmatic and node in edge[:2]:
            return False
        later[edge.before].append(edge.after)
        earlier[edge.after].append(edge.before)
    return (_reached(node, later) | _reached(node, earlier)).issuperset(work)


def _reached(start: Hashable, steps: Mapping[Hashable, list[Hashable]]) -> set[Hashable]:
    reached = {start}
    pending = [start]
    while pending:
        new = set(steps[pending.pop()]) - reached
        reached |= new
        pending += new
    return reached
