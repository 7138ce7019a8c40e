"""The command that measures a run's cells again."""

import shlex
from typing import Any

from policybench.model.axes import AXES
from policybench.model.metadata import Metadata

_OF_WATCH = ("replicates", "threshold", "seed")
_OF_MEASURE = (
    *("policy", "baseline", "rounds", "max_rounds", "seed", "threshold"),
    *(axis.name for axis in AXES if axis.role == "condition" and axis.name != "launch"),
)


def reproduce_command(meta: Metadata) -> str:
    """A user's kernel needs its spec file too, which the run does not name."""
    if program := meta.program:
        options = {**program.options, **{key: meta.spec[key] for key in _OF_WATCH}}
        flags = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={_listed(value)}")
            for key, value in options.items()
            if value or key in _OF_WATCH
        ]
        return shlex.join(["python", "-m", "policybench", "watch", *flags, "--", *program.command])
    spec, records = dict(meta.spec), meta.kernels.values()
    targets = {name: record.target for name, record in meta.kernels.items() if record.target}
    if any(record.launches is not None and not record.target for record in records):
        given = (f"{key}={_plain(spec[key])!r}" for key in _OF_MEASURE if key in spec)
        return f"policybench.measure(fn, {', '.join(given)})"
    words = ["python", "-m", "policybench", "tune" if meta.tuning else "sweep"]
    if any(record.has_users_source for record in records):
        words.append("YOUR_SPEC.toml")
    for target in targets.values():
        words += ["--target", target["function"]]
    spec["kernel"] = [name for name in spec["kernel"] if name not in targets]
    for key, value in spec.items():
        if key != "params" and value != [] and not (meta.tuning and key == "extra_replicates"):
            words += [f"--{key.replace('_', '-')}", _listed(value)]
    for kernel, own in spec["params"].items():
        for name, values in own.items():
            if any(isinstance(each, dict) for each in values):
                continue  # exact text, which only a spec or a default can hold
            words += ["--param", f"{kernel}.{name}={_listed(values)}"]
    if tuning := meta.tuning:
        tunable = [*dict.fromkeys(name for record in records for name in record.tunable)]
        words += ["--tunable", _listed(tunable)] * bool(tunable)
        words += ["--budget", str(tuning.budget_s)] * bool(tuning.budget_s)
        words += ["--worst-case"] * tuning.worst_case
        for name, value in (tuning.present or {}).items():
            words += ["--present", f"{name}={value['text'] if isinstance(value, dict) else value}"]
    return shlex.join(words)


def _plain(value: Any) -> Any:
    return _listed(value) if isinstance(value, list | tuple) else value


def _listed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
