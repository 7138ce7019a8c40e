"""What a run records beside its tables. This is the schema of run.json."""

import uuid
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from policybench.model.policies import Topology
from policybench.model.values import Shape

FORMAT = "policybench-run"
FORMAT_VERSION = 1
NODE = "node"
"""The parameter that says which kernel of a user's code a cell sets the policy of."""


@dataclass(frozen=True)
class GpuInfo:
    """The fields that come from NVML are None where it does not have them."""

    index: int
    name: str
    uuid: str
    compute_capability: tuple[int, int]
    sm_count: int
    l2_bytes: int
    shared_bytes_per_sm: int
    cuda_version: str
    driver_version: str | None = None
    memory_bytes: int | None = None
    max_sm_clock_mhz: int | None = None

    @property
    def has_clusters(self) -> bool:
        return self.compute_capability >= (9, 0)


@dataclass(frozen=True)
class Launch:
    """A kernel as a user's code launches it. Without clusters, `cluster` is None."""

    node: str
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
    """Those of the variant that launches it."""
    resident_clusters: int | None = None
    busy_us: float = 0.0
    in_graphs_us: float = 0.0
    """Known of a watched program: what fits at once, and the time of all launches and of some."""

    @property
    def cell_params(self) -> str:
        return f"{self.params} {NODE}={self.node}".strip()


class KernelRecord(Struct, frozen=True, omit_defaults=True):
    sha256: str | None
    unit: str | None
    """That of 1e9 of work a second."""
    definition: dict[str, Any] | UnsetType | None = UNSET
    """A user's source, as a spec gives it. None if it held Python objects."""
    target: dict[str, Any] | None = None
    """A user's function, as a spec gives it."""
    options: dict[str, Any] = {}
    """For a live function, the arguments of `measure` that are no part of the spec."""
    launches: tuple[Launch, ...] | None = None
    """What a user's code launches, where that code chooses the shapes."""
    tunable: tuple[str, ...] = ()
    """The parameters that are choices. The others are conditions."""
    compilers: tuple[str, ...] = ()
    compiler_warnings: tuple[str, ...] = ()
    other_headers: tuple[str, ...] = ()
    """A hash of each header that `sha256` does not cover, such as one that a macro names."""

    @property
    def has_users_source(self) -> bool:
        return self.definition is not UNSET

    @property
    def is_users(self) -> bool:
        return self.has_users_source or self.launches is not None

    @property
    def version(self) -> str:
        """Short, and different whenever the code is."""
        return (self.sha256 or "")[:10] + "".join(f"+{d[:6]}" for d in self.other_headers[:3])

    def is_same_code(self, now: "KernelRecord") -> bool:
        # A record that does not name its compilers did not list the other headers either.
        same_headers = not self.compilers or self.other_headers == now.other_headers
        return self.sha256 == now.sha256 and same_headers


class Git(Struct, frozen=True):
    commit: str | None = None
    dirty: bool | None = None


class Resumption(Struct, frozen=True):
    created: str
    gpu: GpuInfo
    packages: dict[str, str]
    git: Git


class Program(Struct, frozen=True):
    """A watched program."""

    command: tuple[str, ...]
    options: dict[str, Any]
    exit_statuses: tuple[int, ...]
    """One for each replicate."""
    busy_us: float = 0.0
    """The time of all its kernels on this GPU."""
    notes: tuple[str, ...] = ()


class Tuning(Struct, frozen=True):
    """The settings of `tune` that a sweep lacks."""

    present: dict[str, Any] | None = None
    """The user's launch: its policy, and whichever axes and tunable parameters were given."""
    budget_s: float | None = None
    worst_case: bool = False


class Method(Struct, frozen=True):
    """The part of a stored spec that says how its cells were measured and judged."""

    policy: tuple[str, ...]
    baseline: str
    replicates: int
    rounds: int
    seed: int
    threshold: float
    max_rounds: int = 0
    extra_replicates: int = 0


class Metadata(Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    format: str
    format_version: int
    id: str
    complete: bool
    created: str
    spec: dict[str, Any]
    """Settings from which the spec can be built again."""
    arms: tuple[str, ...]
    gpu: GpuInfo
    packages: dict[str, str]
    kernels: dict[str, KernelRecord]
    git: Git | None = None
    program: Program | None = None
    tuning: Tuning | None = None
    sm_groups: tuple[int, ...] = ()
    sm_ids: list[list[int]] = []
    most_blocks_per_sm: int | None = None
    default_spreads: bool | None = None
    resumed: tuple[Resumption, ...] = ()
    measuring_s: float | None = None

    @classmethod
    def new(cls, **fields: Any) -> "Metadata":
        identity = {"format": FORMAT, "format_version": FORMAT_VERSION, "id": uuid.uuid4().hex}
        return cls(**identity, complete=False, **fields)  # type: ignore[arg-type]

    @cached_property
    def method(self) -> Method:
        return msgspec.convert(self.spec, Method)

    @property
    def is_sweep(self) -> bool:
        """Whether its cells lie on a grid of axes, as those of `watch` and `tune` do not."""
        return not (self.program or self.tuning)

    @property
    def commit(self) -> str:
        return (self.git and self.git.commit) or ""

    def updated(self, **changes: Any) -> "Metadata":
        return msgspec.structs.replace(self, **changes)

    def with_topology(self, topology: Topology) -> "Metadata":
        return self.updated(
            sm_groups=tuple(map(len, topology.sm_ids)),
            sm_ids=topology.sm_ids,
            most_blocks_per_sm=topology.most_blocks_per_sm,
            default_spreads=topology.default_spreads,
        )

    def as_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self))

    def environment(self) -> dict[str, str]:
        """What could make two runs differ, by a name for people."""
        packages, kernels = self.packages, self.kernels.items()
        facts = {
            "GPU": self.gpu.name,
            "card": f"GPU-{self.gpu.uuid[:8]}",
            "driver": self.gpu.driver_version,
            "compiler (NVRTC)": packages.get("nvrtc"),
            **{name: v for name, v in packages.items() if name.startswith(("cuda-", "cupy"))},
            "policybench": packages.get("policybench"),
            "commit": self.commit[:10],
            **{f"source of {name}": record.version for name, record in kernels},
            **{
                f"compiler of {n}": ", ".join(r.compilers) for n, r in kernels if r.has_users_source
            },
        }
        return {name: value for name, value in facts.items() if value}
