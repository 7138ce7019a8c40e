"""The policies that a launch can ask for, and how a GPU places clusters under them."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, replace

POLICIES = ("DEFAULT", "SPREAD", "LOAD_BALANCING")
"""The policies, in the order of the driver's enum values."""
UNSET = "UNSET"
"""The policy that leaves the launch attribute out."""
CONTROL = "CONTROL"
"""The name, in the `policy` column, of the arm that repeats the baseline."""


def runtime_name(policy: str) -> str:
    """As the CUDA runtime spells it."""
    word = "Default" if policy == UNSET else policy.title().replace("_", "")
    return f"cudaClusterSchedulingPolicy{word}"


@dataclass(frozen=True)
class Topology:
    """What is measured of each GPU. The defaults are Hopper's."""

    sm_ids: list[list[int]]
    """The groups of SMs that ever share a cluster, largest first."""
    most_blocks_per_sm: int = 8
    """The limit for a cluster launch of any size. Other launches can have more."""
    default_spreads: bool = True
    unpaired: frozenset[int] = frozenset()
    """SMs are built in pairs. SPREAD does not use these, as a neighbour holds their partners."""

    @property
    def sms(self) -> list[int]:
        return [sm for group in self.sm_ids for sm in group]

    def draw(self, count: int, rng: random.Random) -> list[int]:
        """Random SMs for a neighbour, in whole pairs so that no further SM becomes unusable."""
        pairs = sorted({sm // 2 for sm in self.sms})
        chosen = rng.sample(pairs, min(len(pairs), -(-count // 2)))
        return sorted([2 * pair + half for pair in chosen for half in (0, 1)][:count])

    def beside(self, held: Iterable[int]) -> "Topology":
        """The topology that is left when a neighbour holds those SMs."""
        taken = set(held)
        left = [[sm for sm in group if sm not in taken] for group in self.sm_ids]
        return replace(self, sm_ids=left, unpaired=frozenset(sm ^ 1 for sm in taken))

    def resident_clusters(self, size: int, blocks_per_sm: int, policy: str) -> int:
        """How many clusters fit on the GPU at once under a policy.

        A cluster stays inside one group of SMs, and the slots left over in a group go unused. A
        policy that spreads gives each block of a cluster an SM of its own.
        """
        slots = min(blocks_per_sm, self.most_blocks_per_sm)
        if policy == "LOAD_BALANCING" or (policy != "SPREAD" and not self.default_spreads):
            return sum(len(group) * slots // size for group in self.sm_ids)
        usable = (len(set(group) - self.unpaired) for group in self.sm_ids)
        return sum(count * slots // size for count in usable if count >= size)
