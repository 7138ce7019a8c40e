"""A kernel's rules as CUDA C++, for the library that launches it."""

from collections.abc import Iterable

from policybench.model.launches import LaunchKey

_VALUES = {"DEFAULT": "Default", "SPREAD": "Spread", "LOAD_BALANCING": "LoadBalancing"}
_WIDEST_CONDITION = 73
_SIZES = ("grid.x", "grid.y", "grid.z", "shared_bytes")


def rule_code(ranges: Iterable[tuple[LaunchKey, LaunchKey]], policy: str) -> str:
    conditions = [_condition(first, last) for first, last in ranges]
    if len(conditions) > 1:
        conditions = [f"({each})" for each in conditions]
    is_short = len(" || ".join(conditions)) <= _WIDEST_CONDITION
    start = "if (" + (" || " if is_short else " ||\n    ").join(conditions) + ")"
    naming = "  attribute.id = cudaLaunchAttributeClusterSchedulingPolicyPreference;"
    setting = (
        "  attribute.val.clusterSchedulingPolicyPreference =\n"
        f"      cudaClusterSchedulingPolicy{_VALUES[policy]};"
    )
    return "\n".join([f"{start} {{", naming, setting, "}"])


def _condition(first: LaunchKey, last: LaunchKey) -> str:
    """What is the same for all these launches is left out, apart from a side over 1."""
    ends = ((*key.grid, key.shared_bytes) for key in (first, last))
    return " && ".join(
        f"{name} == {low}" if low == high else f"{name} >= {low} && {name} <= {high}"
        for name, low, high in zip(_SIZES, *ends, strict=True)
        if low != high or name == "grid.x" or (low > 1 and name.startswith("grid"))
    )
