"""A kernel's rules as CUDA C++, for the library that launches it."""

import textwrap
from collections.abc import Sequence

from policybench.model.launches import LaunchKey
from policybench.model.policies import runtime_name
from policybench.model.values import printable

_WIDTH = 78
_SIZES = [f"{shape}.{side}" for shape in ("grid", "block", "cluster") for side in "xyz"]
_UNBREAKABLE = "\xa0"


def rule_code(ranges: Sequence[tuple[LaunchKey, LaunchKey]], policy: str, gpu: str) -> str:
    """Its condition holds for just the launches in those ranges."""
    tests = [_tests(first, last) for first, last in ranges]
    shared = [test for test in tests[0] if all(test in each for each in tests)]
    rest = [" && ".join(test for test in each if test not in shared) for each in tests]
    alternatives = ["(" + " || ".join(f"({each})" for each in rest) + ")"] if all(rest) else []
    condition = f"if ({' && '.join([*alternatives, *shared])}) {{"
    lines = [
        textwrap.fill(condition, _WIDTH, subsequent_indent="    ").replace(_UNBREAKABLE, " "),
        "  attribute.id = cudaLaunchAttributeClusterSchedulingPolicyPreference;",
        "  attribute.val.clusterSchedulingPolicyPreference =",
        f"      {runtime_name(policy)};",
        f"}}  // only for this kernel, on the {' '.join(printable(gpu).split())}",
    ]
    return "\n".join(lines)


def _tests(first: LaunchKey, last: LaunchKey) -> list[str]:
    ends = ((*key.grid, *key.block, *key.cluster, key.shared_bytes) for key in (first, last))
    tests = []
    for name, low, high in zip([*_SIZES, "shared_bytes"], *ends, strict=True):
        tests += [f"{name} == {low}"] if low == high else [f"{name} >= {low}", f"{name} <= {high}"]
    return [test.replace(" ", _UNBREAKABLE) for test in tests]
