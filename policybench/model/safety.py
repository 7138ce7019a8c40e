"""Whether a launch may be given another policy.

programs/native/safety.c is the same rule for the preloaded library, and the tests hold both to
one set of cases.
"""

import re

from policybench.model.policies import POLICIES

_COLLECTIVES = re.compile(
    "nccl|nvshmem|lamport|multimem|all_?reduce|all_?gather|reduce_?scatter|alltoall|all_to_all"
    "|cross_device|deep_ep|mnnvl",
    re.IGNORECASE,
)
COLLECTIVE = "collective"
LEFT_ALONE = {
    COLLECTIVE: "it is a collective",
    "cooperative": "it is a cooperative launch",
    "unknown_policy": "this release does not know its policy",
    "unknown_capacity": "the driver would not say how many of its clusters fit",
    "may_wait": "its grid would no longer fit at once, and its blocks may wait for each other",
    "not_selected": "--kernel does not select it",
    "mixed": "the program launches it in several ways, which its timings do not tell apart",
    "graph": "its graph cannot be copied, or is edited in a way that a copy cannot follow",
    "unseen": "it was launched out of the library's reach, as in a conditional node",
}
"""Why a launch keeps its policy, by the word that the rules and the library give for it."""


def why_never_changed(symbol: str, is_cooperative: bool, policy: str) -> str:
    """A key of `LEFT_ALONE`, or nothing."""
    if _COLLECTIVES.search(symbol):
        return COLLECTIVE
    if is_cooperative:
        return "cooperative"
    return "" if policy in POLICIES else "unknown_policy"


def why_change_is_unsafe(
    clusters: int, fit_before: int | None, fit_after: int | None, independent_blocks: bool
) -> str:
    """A key of `LEFT_ALONE`, or nothing. It takes how many clusters fit under the two policies.

    Blocks that all run at once may wait for each other, and would hang if some had to queue.
    """
    if not fit_before or not fit_after:
        return "unknown_capacity"
    return "may_wait" if fit_after < clusters <= fit_before and not independent_blocks else ""
