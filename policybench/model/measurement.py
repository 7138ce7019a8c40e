"""What the engine yields: the outcome of one cell in one replicate."""

import base64
import zlib
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

KEPT_TRACES = 64
"""How many cells of a run have their traces stored in full."""


@dataclass(frozen=True)
class Measurement:
    """Plain data, so that it can be stored as a line of JSON."""

    cell: int
    replicate: int
    status: str
    """ok, throttled, skipped or failed."""
    cause: str = ""
    reason: str = ""
    diagnosis: str = ""
    """For a failure: the worker's stack and its last output."""
    facts: dict[str, Any] = field(default_factory=dict)
    conditions: dict[str, Any] = field(default_factory=dict)
    orders: list[list[int]] = field(default_factory=list)
    """For each round, the indexes of the arms that were in it, in the order of their launches."""
    times_us: list[list[float]] = field(default_factory=list)
    """Laid out like `orders`."""
    placement: list[dict[str, Any]] = field(default_factory=list)
    """In the first replicate, a record for each policy."""
    kernel_us: list[list[float]] = field(default_factory=list)
    """Like `times_us`, for the cell's kernels alone, where they are only part of a graph."""
    warnings: list[str] = field(default_factory=list)
    held_sms: list[str] = field(default_factory=list)
    """For each round, the SMs that a neighbour held."""

    @property
    def judged_us(self) -> list[list[float]]:
        return self.kernel_us or self.times_us

    @property
    def ends_cell(self) -> bool:
        """Whether later replicates leave the cell out."""
        return self.status in ("skipped", "failed")


def times_by_arm(
    orders: list[list[int]], times_us: list[list[float]], arms: int
) -> NDArray[np.float64]:
    """A row for each round. An arm that was left out of it has NaN."""
    table = np.full((len(orders), arms), np.nan)
    rounds = np.repeat(np.arange(len(orders)), [*map(len, orders)])
    table[rounds, [*chain(*orders)]] = [*chain(*times_us)]
    return table


def means_us(orders: list[list[int]], times_us: list[list[float]]) -> NDArray[np.float64]:
    """The mean of each arm's samples."""
    arms = [*chain(*orders)]
    return np.bincount(arms, [*chain(*times_us)]) / np.bincount(arms).clip(min=1)


def pack_trace(trace: NDArray[np.int64]) -> str:
    return base64.b64encode(zlib.compress(trace.T.astype("<i8").tobytes(), 1)).decode()


def unpack_trace(text: str) -> NDArray[np.int64]:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8").reshape(3, -1).T
