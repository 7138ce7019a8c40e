"""A kernel launch that a user's code makes."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any, Self

from policybench.model.symbols import short_name
from policybench.model.values import Shape, shape_name, shape_of

KEY_COLUMNS = ["symbol", "grid_shape", "block_shape", "cluster_shape", "dynamic_shared_bytes"]
"""The columns of the cells table that hold a `LaunchKey`."""


@dataclass(frozen=True, order=True)
class LaunchKey:
    """Which launch this is. Launches with one key get one policy."""

    symbol: str
    grid: Shape
    """In blocks."""
    block: Shape
    cluster: Shape
    shared_bytes: int
    """Dynamic."""

    @classmethod
    def of_cell(cls, row: Any) -> Self:
        shapes = shape_of(row.grid_shape), shape_of(row.block_shape), shape_of(row.cluster_shape)
        return cls(row.symbol, *shapes, int(row.dynamic_shared_bytes))

    def as_facts(self) -> dict[str, Any]:
        """For the cells table. The cluster's shape is there already, as an axis."""
        return {
            "symbol": self.symbol,
            "grid_shape": shape_name(self.grid),
            "block_shape": shape_name(self.block),
            "dynamic_shared_bytes": self.shared_bytes,
        }

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def clusters(self) -> int:
        return self.blocks // math.prod(self.cluster)

    @property
    def label(self) -> str:
        """A short name that is the same in every run, whatever else the program launches."""
        digest = hashlib.sha256(repr(self).encode()).hexdigest()
        return f"{short_name(self.symbol)}~{digest[:6]}"


@dataclass(frozen=True)
class Launch:
    """What a run records of a launch. Without clusters, `cluster` is None."""

    node: str
    """Its label, which its cells carry too."""
    symbol: str
    count: int
    cluster: Shape | None
    blocks: int
    block_size: int
    shared_bytes: int
    registers: int
    occupancy: int
    policy: str
    left_alone: str = ""
    """Why its policy must not be changed, if it must not."""
    params: str = ""
    """The parameters of the function that launches it."""
    resident_clusters: int | None = None
    busy_us: float = 0.0
    in_graphs: int = 0
    """Of a watched program: how many clusters fit at once, the time of all these launches, and
    how much of that time and of `count` was in graphs."""
