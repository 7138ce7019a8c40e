"""What a run records of each workload. Callers use the methods of `KernelRecord` alone."""

from functools import cached_property
from typing import Any, ClassVar, Self

import msgspec
from msgspec import Struct

from policybench.model.launches import Launch
from policybench.model.settings_text import with_node, without_node


class KernelRecord(Struct, frozen=True, omit_defaults=True, dict=True, tag_field="kind"):
    sha256: str | None
    unit: str | None
    """The unit of throughput, for 1e9 units of work a second, such as GB/s."""
    tunable: tuple[str, ...] = ()
    """The parameters that are choices. The others are conditions."""
    compilers: tuple[str, ...] = ()
    compiler_warnings: tuple[str, ...] = ()
    other_headers: tuple[str, ...] = ()
    """A hash of each header that `sha256` does not cover, such as one that a macro names."""
    is_cooperative: bool = False
    grid_counts_clusters: bool = False
    """For the driver too, as under __block_size__."""

    gets_rules: ClassVar[bool] = True
    """Whether a user's program can launch it, so that a policy table is of use."""
    takes_shape: ClassVar[bool] = True
    """Whether policybench chooses its cluster, block and grid."""
    spec_key: ClassVar[str] = "kernel"
    """The key of a spec that names or defines it."""

    @property
    def version(self) -> str:
        """A short hash that changes whenever the code does."""
        return (self.sha256 or "")[:10] + "".join(f"+{d[:6]}" for d in self.other_headers[:3])

    def is_same_code(self, now: "KernelRecord") -> bool:
        # A record that does not name its compilers did not list the other headers either.
        same_headers = not self.compilers or self.other_headers == now.other_headers
        return self.sha256 == now.sha256 and same_headers

    def environment(self, name: str) -> dict[str, str]:
        """The facts that could make two runs of the workload differ, by a readable name."""
        return {f"source of {name}": self.version}

    @property
    def has_independent_blocks(self) -> bool:
        """Whether the user declared that no block waits for another cluster."""
        return False

    def spec_value(self, name: str) -> Any:
        """The value of `spec_key` that recreates the workload. None if it needs Python objects."""
        return None

    def found_launches(self) -> tuple[Launch, ...]:
        """The launches that the user's code was found to make."""
        return ()

    def with_launches(self, launches: tuple[Launch, ...]) -> Self:
        return self

    def launch_of(self, params: str) -> Launch | None:
        """The launch whose policy a cell with these `params` sets, if it was found."""
        return None

    def variant(self, params: str) -> str:
        """A cell's `params`, with only the workload's own parameters."""
        return params

    def policy_in_force(self, params: str, baseline: str) -> str | None:
        """The policy that a cell's launch has now. None if the cell covers several launches."""
        return baseline

    def takes_policy(self, params: str) -> bool:
        """Whether a cell launches anything whose policy may be changed."""
        return True

    def work_to_rank_by(self, work: float) -> float:
        """What `tune` divides a time by. All launches of a user's code do the same work."""
        return 1.0


class BuiltInRecord(KernelRecord, frozen=True, tag="built-in"):
    gets_rules: ClassVar[bool] = False

    def spec_value(self, name: str) -> Any:
        return name

    def work_to_rank_by(self, work: float) -> float:
        return work


class SourceRecord(KernelRecord, frozen=True, kw_only=True, tag="source"):
    definition: dict[str, Any] | None
    """The spec's [kernel] table. None if it held Python objects."""

    def environment(self, name: str) -> dict[str, str]:
        return {**super().environment(name), f"compiler of {name}": ", ".join(self.compilers)}

    def spec_value(self, name: str) -> Any:
        return self.definition


class CallerRecord(KernelRecord, frozen=True, kw_only=True, tag="caller"):
    """A function or a program: code that makes launches of its own."""

    launches: tuple[Launch, ...]
    target: dict[str, Any] | None = None
    """The spec's [target] table, for a function that a file makes."""
    options: dict[str, Any] = {}
    """For a function that was passed to `measure`, the arguments that are no part of the spec."""

    takes_shape: ClassVar[bool] = False
    spec_key: ClassVar[str] = "target"

    @property
    def has_independent_blocks(self) -> bool:
        return bool((self.target or self.options).get("independent_blocks"))

    def spec_value(self, name: str) -> Any:
        return self.target

    def found_launches(self) -> tuple[Launch, ...]:
        return self.launches

    def with_launches(self, launches: tuple[Launch, ...]) -> Self:
        return msgspec.structs.replace(self, launches=launches)

    def launch_of(self, params: str) -> Launch | None:
        return self._by_params.get(params)

    def variant(self, params: str) -> str:
        return without_node(params)

    def policy_in_force(self, params: str, baseline: str) -> str | None:
        launch = self.launch_of(params)
        return launch.policy if launch else None

    def takes_policy(self, params: str) -> bool:
        of_variant = (launch for launch in self.launches if launch.params == self.variant(params))
        return any(launch.cluster and not launch.left_alone for launch in of_variant)

    @cached_property
    def _by_params(self) -> dict[str, Launch]:
        return {with_node(launch.params, launch.node): launch for launch in self.launches}


AnyRecord = BuiltInRecord | SourceRecord | CallerRecord
