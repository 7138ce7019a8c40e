"""The command that measures a run's cells again."""

import shlex
from collections.abc import Mapping
from typing import Any


def reproduce_command(meta: Mapping[str, Any]) -> str:
    """A user's kernel needs its spec file too, which the run does not name."""
    spec, kernels = dict(meta["spec"]), meta["kernels"]
    targets = {name: about["target"] for name, about in kernels.items() if "target" in about}
    if any("launches" in about and "target" not in about for about in kernels.values()):
        given = (f"{key}={spec[key]}" for key in ("rounds", "max_rounds", "seed") if key in spec)
        return f"policybench.measure(fn, {', '.join(given)})"
    words = ["python", "-m", "policybench", "sweep"]
    if any("definition" in about for about in kernels.values()):
        words.append("YOUR_SPEC.toml")
    for target in targets.values():
        words += ["--target", target["function"]]
    spec["kernel"] = [name for name in spec["kernel"] if name not in targets]
    for key, value in spec.items():
        if key != "params" and value != []:
            words += [f"--{key.replace('_', '-')}", _listed(value)]
    for kernel, own in spec["params"].items():
        for name, values in own.items():
            words += ["--param", f"{kernel}.{name}={_listed(values)}"]
    return shlex.join(words)


def _listed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
