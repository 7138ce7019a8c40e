"""What a run records beside its tables. This is the schema of run.json."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import msgspec
from msgspec import Struct

from policybench.model.policies import Topology
from policybench.model.records import AnyRecord

FORMAT = "policybench-run"
FORMAT_VERSION = 3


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
    peak_memory_gbps: float | None = None
    """From the memory's clock and the width of its bus, as the driver reports them."""

    @property
    def has_clusters(self) -> bool:
        return self.compute_capability >= (9, 0)


class Git(Struct, frozen=True):
    commit: str | None = None
    dirty: bool | None = None


class Resumption(Struct, frozen=True):
    created: str
    gpu: GpuInfo
    packages: dict[str, str]
    git: Git


class Method(Struct, frozen=True):
    """The part of a stored spec that says how its cells were measured and judged."""

    policy: tuple[str, ...]
    baseline: str
    replicates: int
    seed: int
    threshold: float
    rounds: int = 0
    max_rounds: int = 0
    extra_replicates: int = 0


class Metadata(Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True, tag_field="kind"):
    """What every kind of run records. model/kinds.py has the kinds."""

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
    kernels: dict[str, AnyRecord]
    git: Git | None = None
    sm_groups: tuple[int, ...] = ()
    sm_ids: list[list[int]] = []
    most_blocks_per_sm: int | None = None
    default_spreads: bool | None = None
    resumed: tuple[Resumption, ...] = ()
    measuring_s: float | None = None
    checksums: dict[str, str] = {}
    """The SHA-256 of each table's file, by the table's name."""

    judge: ClassVar[str]
    presenter: ClassVar[str]
    strategy: ClassVar[str] = ""
    """What measures it through the engine, if it can be resumed."""
    fixed_method: ClassVar[Mapping[str, Any]] = {}
    """The part of its `Method` that is no setting."""
    common_tables: ClassVar[tuple[str, ...]] = (
        *("cells", "samples", "conditions", "placement", "traces", "means"),
    )
    """Those of a sweep's tables that it stores."""
    own_tables: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """The tables that only this kind has, with the type of each column that needs one."""

    @classmethod
    def new(cls, **fields: Any) -> Self:
        identity = {"format": FORMAT, "format_version": FORMAT_VERSION, "id": uuid.uuid4().hex}
        return cls(**identity, complete=False, **fields)  # type: ignore[arg-type]

    @cached_property
    def method(self) -> Method:
        return msgspec.convert({**self.fixed_method, **self.spec}, Method)

    @property
    def command_name(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def commit(self) -> str:
        return (self.git and self.git.commit) or ""

    def updated(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    def with_topology(self, topology: Topology) -> Self:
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
        packages = self.packages
        facts = {
            "GPU": self.gpu.name,
            "card": f"GPU-{self.gpu.uuid[:8]}",
            "driver": self.gpu.driver_version,
            "compiler (NVRTC)": packages.get("nvrtc"),
            **{name: v for name, v in packages.items() if name.startswith(("cuda-", "cupy"))},
            "policybench": packages.get("policybench"),
            "commit": self.commit[:10] + ", edited" * bool(self.git and self.git.dirty),
        }
        for name, record in self.kernels.items():
            facts |= record.environment(name)
        return {name: value for name, value in facts.items() if value}
