"""Read what the library wrote: a file for each process, with a line for each fact."""

import uuid
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from policybench.model.launches import LaunchKey
from policybench.model.metadata import GpuInfo
from policybench.model.policies import POLICIES
from policybench.model.values import shape_of

SAMPLE_FIELDS = ("correlation", "policy", "graph", "start_ns", "nodes", "time_ns", "stride")
"""`stride` is how many launches a sample stands for."""

Where = tuple[int, LaunchKey]
"""A launch, on the GPU of that index in its process."""


@dataclass(frozen=True)
class Site:
    static_shared_bytes: int
    registers: int
    occupancy: int
    policy: str
    resident_clusters: dict[str, int]
    others: tuple[str, ...]
    """The other policies that it was given."""
    left_alone: str

    def merged(self, earlier: "Site | None") -> "Site":
        """Timings cannot be told apart by the policy that the program had asked for."""
        # DEFAULT and the policy that it turns into have the same others, and count as one.
        is_alike = earlier is None or earlier.others == self.others
        return (earlier or self) if is_alike else replace(self, others=(), left_alone="mixed")


@dataclass
class Timings:
    """Of a launch, either in graphs or outside them."""

    launches: int = 0
    time_ns: int = 0
    samples: "array[int]" = field(default_factory=lambda: array("q"))
    """Rows of `SAMPLE_FIELDS`, end to end."""


@dataclass
class Log:
    gpus: dict[int, GpuInfo] = field(default_factory=dict)
    sites: dict[Where, Site] = field(default_factory=dict)
    timings: dict[tuple[Where, bool], Timings] = field(default_factory=lambda: defaultdict(Timings))
    """By launch, and whether it was in a graph."""
    busy_ns: Counter[int] = field(default_factory=Counter)
    """The time of all kernels, by GPU."""
    twins: dict[int, tuple[int, bool]] = field(default_factory=dict)
    """By an executable's number: the program's own that it copies, and if it is the control."""
    notes: dict[str, None] = field(default_factory=dict)
    _cells: dict[str, Timings] = field(default_factory=dict)

    def read(self, kind: str, rest: str) -> None:
        words = rest.split(" ")
        if kind == "sample":
            if len(row := [*map(int, words[1:])]) == len(SAMPLE_FIELDS):
                self._cells[words[0]].samples.extend(row)
        elif kind == "launched":
            self._cells[words[0]].launches += int(words[1])
            self._cells[words[0]].time_ns += int(words[2])
        elif kind == "busy":
            self.busy_ns[int(words[0])] += int(words[2])
        elif kind == "cell":
            self._cells[words[6]] = self.timings[_where(words), words[7] == "1"]
        elif kind == "site":
            where, site = _where(words), _site(*words[6:])
            self.sites[where] = site.merged(self.sites.get(where))
        elif kind == "twin":
            self.twins[int(words[0])] = int(words[1]), words[2] == "1"
        elif kind == "gpu":
            self.gpus[int(words[0])] = _gpu(words)
        elif kind == "note":
            self.notes[rest] = None


def read_logs(folder: Path) -> Iterator[Log]:
    for path in sorted(folder.glob("*.log")):
        log = Log()
        with path.open(errors="replace") as lines:
            # A kill or a full disk can cut a line short, and so lose what a later one refers to.
            for line in (line for line in lines if line.endswith("\n")):
                with suppress(ValueError, LookupError, TypeError):
                    log.read(*line[:-1].partition(" ")[::2])
        yield log


def _where(words: list[str]) -> Where:
    device, grid, block, cluster, shared_bytes, symbol = words[:6]
    shapes = shape_of(grid), shape_of(block), shape_of(cluster)
    return int(device), LaunchKey(symbol, *shapes, int(shared_bytes))


def _site(*words: str) -> Site:
    static, registers, occupancy, policy, resident, others, reason = words
    return Site(
        int(static),
        int(registers),
        int(occupancy),
        dict(enumerate(POLICIES)).get(int(policy), "UNKNOWN"),
        dict(zip(POLICIES, map(int, resident.split(",")), strict=True)),
        tuple(name for bit, name in enumerate(POLICIES) if int(others) >> bit & 1),
        reason.strip("-"),
    )


def _gpu(words: list[str]) -> GpuInfo:
    major, minor, sm_count, l2_bytes, shared_bytes, version = map(int, words[2:8])
    return GpuInfo(
        index=int(words[0]),
        name=" ".join(words[8:]),
        uuid=str(uuid.UUID(words[1])),
        compute_capability=(major, minor),
        sm_count=sm_count,
        l2_bytes=l2_bytes,
        shared_bytes_per_sm=shared_bytes,
        cuda_version=f"{version // 1000}.{version % 1000 // 10}",
    )
