"""Read what the library wrote: for each process a file of facts, and files of fixed records."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from policybench.model.launches import LaunchKey
from policybench.model.metadata import GpuInfo
from policybench.model.policies import POLICIES
from policybench.model.values import shape_of
from policybench.programs.intercept import captures
from policybench.programs.intercept.captures import Capture


def _record(size: int, **fields: str) -> np.dtype:
    return np.dtype({"names": [*fields], "formats": [*fields.values()], "itemsize": size})


# As `Turn` in policybench.h, and `Traced` in tracing.c.
LAUNCH = _record(
    24,
    subject="u4",
    segment="u4",
    round="u4",
    at_ms="u4",
    device="u1",
    halvings="u1",
    side="?",
    is_traced="?",
    may_overlap="?",
)
TRACED = _record(
    32,
    start_ns="u8",
    end_ns="u8",
    kernel="u4",
    correlation="u4",
    graph="u4",
    device="u1",
    policy="u1",
    halvings="u1",
)

EXTRA_SLICE = 255
"""As `halvings`: a rest that was cut short, for which the other slices already stand."""
_MOST_HALVINGS = 12  # as in timing.c

Where = tuple[int, LaunchKey]
"""A launch, on the GPU of that index in its process."""


@dataclass(frozen=True)
class Site:
    static_shared_bytes: int
    registers: int
    occupancy: int
    policy: str
    resident_clusters: dict[str, int]
    other: str | None
    """The other policy that it was given."""
    left_alone: str

    def merged(self, earlier: "Site | None") -> "Site":
        """Timings cannot be told apart by the policy that the program had asked for."""
        # DEFAULT and the policy that it turns into have the same other, and count as one.
        is_alike = earlier is None or earlier.other == self.other
        return (earlier or self) if is_alike else replace(self, other=None, left_alone="mixed")


@dataclass
class Log:
    """A subject is what the program launches: a kernel in one shape, or an executable graph."""

    launches: np.ndarray
    traced: np.ndarray
    gpus: dict[int, GpuInfo] = field(default_factory=dict)
    sites: dict[Where, Site] = field(default_factory=dict)
    subjects: dict[int, Where] = field(default_factory=dict)
    kernels: dict[int, Where] = field(default_factory=dict)
    """By the numbers that `launches` and `traced` have for them."""
    executables: dict[int, int] = field(default_factory=dict)
    """A graph's subject, by CUPTI's number for an executable of it."""
    nodes: list[tuple[int, ...]] = field(default_factory=list)
    """The subjects of a graph, and of one of its nodes that may be changed."""
    changed: list[tuple[int, ...]] = field(default_factory=list)
    """A graph, a round, a node's subject, and which twin then gave it its other policy."""
    unwatched: dict[int, int] = field(default_factory=dict)
    """How often each graph was launched while a long run was not being watched."""
    segments: list[tuple[int, ...]] = field(default_factory=list)
    """Its number, GPU and window, whether it ends after a pause, its start and its time."""
    dropped: set[int] = field(default_factory=set)
    """The graphs that lost their twins."""
    untimed: int = 0
    unfinished: int = 0
    """Kernels that CUPTI gave no times: as the program ran, and when watching ended."""
    seen: set[Where] = field(default_factory=set)
    """Under a table: cluster launches that no rule had a new policy for."""
    counts: np.ndarray = field(default_factory=lambda: np.empty(0))
    captures: dict[int, Capture] = field(default_factory=dict)
    path: Path = Path("none.log")
    notes: dict[str, None] = field(default_factory=dict)
    gaps: dict[str, None] = field(default_factory=dict)
    """The notes which say that launches are missing."""
    has_rested: bool = False
    has_ended: bool = False
    is_damaged: bool = False
    """Whether a whole line could not be read."""

    @property
    def changed_by_rule(self) -> np.ndarray:
        return self.counts[:-1]

    @property
    def has_final_counts(self) -> bool:
        return bool(self.counts[-1:].any())

    def gpu_name(self, index: int) -> str:
        return self.gpus[index].name if index in self.gpus else ""

    def read(self, kind: str, rest: str) -> None:
        words = rest.split(" ")
        if kind == "segment":
            self.segments.append(_numbers(words, 6))
        elif kind == "changed":
            self.changed.append(_numbers(words, 4))
        elif kind == "unwatched":
            graph, count = _numbers(words, 2)
            self.unwatched[graph] = count
        elif kind == "node":
            self.nodes.append(_numbers(words, 2))
        elif kind == "executable":
            self.executables[int(words[0])] = int(words[1])
        elif kind in ("subject", "kernel"):
            (self.subjects if kind == "subject" else self.kernels)[int(words[0])] = _where(
                words[1:]
            )
        elif kind == "site":
            where = _where(words)
            site = _site(*words[6:])
            self.sites[where] = site.merged(self.sites.get(where))
        elif kind == "gpu":
            self.gpus[int(words[0])] = _gpu(words)
        elif kind == "capture":
            _, key = _where(words[2:])
            stem = self.path.with_suffix(f".{int(words[0])}")
            policy = dict(enumerate(POLICIES)).get(int(words[1]), "UNKNOWN")
            self.captures[int(words[0])] = Capture(key, policy, stem)
        elif kind in captures.KINDS:
            self.captures[int(words[0])].read(kind, words[1:])
        elif kind == "seen":
            self.seen.add(_where(words))
        elif kind in ("rested", "ended"):
            setattr(self, f"has_{kind}", True)
        elif kind == "dropped":
            self.dropped.add(int(rest))
        elif kind in ("untimed", "unfinished"):
            setattr(self, kind, getattr(self, kind) + int(rest))
        elif kind in ("note", "gap"):
            (self.notes if kind == "note" else self.gaps)[rest] = None
        elif kind != "start":
            raise ValueError(kind)


def read_logs(folder: Path) -> Iterator[Log]:
    for path in sorted(folder.glob("*.log")):
        launches = _records(path, ".launches", LAUNCH)
        traced = _records(path, ".kernels", TRACED)
        log = Log(_with_sound_weight(launches), _with_sound_weight(_with_sound_times(traced)))
        log.path = path
        log.counts = _records(path, ".counts", np.dtype("u8"))
        with path.open(errors="replace") as lines:
            # A kill or a full disk can cut a line short, and so lose what a later one refers to.
            for line in (line for line in lines if line.endswith("\n")):
                kind, _, rest = line[:-1].partition(" ")
                try:
                    log.read(kind, rest)
                except (ValueError, LookupError, TypeError):
                    log.is_damaged = True
        yield log


def _records(log: Path, suffix: str, layout: np.dtype) -> np.ndarray:
    path = log.with_suffix(suffix)
    return np.fromfile(path, layout) if path.exists() else np.empty(0, layout)


def _with_sound_times(traced: np.ndarray) -> np.ndarray:
    """The library writes no other records, so the rest are damaged."""
    return traced[(traced["start_ns"] < traced["end_ns"]) & (traced["end_ns"] < 2**63)]


def _with_sound_weight(records: np.ndarray) -> np.ndarray:
    return records[(records["halvings"] <= _MOST_HALVINGS) | (records["halvings"] == EXTRA_SLICE)]


def _numbers(words: list[str], count: int) -> tuple[int, ...]:
    return tuple(int(words[at]) for at in range(count))


def _where(words: list[str]) -> Where:
    device, grid, block, cluster, shared_bytes, symbol = words[:6]
    shapes = shape_of(grid), shape_of(block), shape_of(cluster)
    return int(device), LaunchKey(symbol, *shapes, int(shared_bytes))


def _site(*words: str) -> Site:
    static, registers, occupancy, policy, resident, other, reason = words
    return Site(
        int(static),
        int(registers),
        int(occupancy),
        dict(enumerate(POLICIES)).get(int(policy), "UNKNOWN"),
        dict(zip(POLICIES, map(int, resident.split(",")), strict=True)),
        dict(enumerate(POLICIES)).get(int(other)),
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
