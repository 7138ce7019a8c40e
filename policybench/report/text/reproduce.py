"""The command that measures a run's cells again, with a spec for what flags cannot say."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from policybench.model.axes import AXES
from policybench.model.metadata import Metadata

SPEC_NAME = "again.toml"
_OF_WATCH = ("replicates", "threshold", "seed")
_OF_MEASURE = (
    *("policy", "baseline", "rounds", "max_rounds", "seed", "threshold"),
    *(axis.name for axis in AXES if axis.role == "condition" and axis.name != "launch"),
)


def reproduce_command(meta: Metadata) -> str:
    if program := meta.program:
        options = {**program.options, **{key: meta.spec[key] for key in _OF_WATCH}}
        flags = [
            f"--{key.replace('_', '-')}" + ("" if value is True else f"={_listed(value)}")
            for key, value in options.items()
            if value or key in _OF_WATCH
        ]
        return shlex.join(["python", "-m", "policybench", "watch", *flags, "--", *program.command])
    for name, record in meta.kernels.items():
        if record.launches is not None and not record.target:
            given = {key: meta.spec[key] for key in _OF_MEASURE if key in meta.spec}
            return _call("measure", ["fn", "outputs"], {"name": name, **record.options, **given})

    command, settings = "tune" if meta.tuning else "sweep", _settings(meta)
    if any(record.definition is None for record in meta.kernels.values()):
        del settings["kernel"]  # it held Python objects, which a run does not keep
        return _call(command, ["kernel=kernel"], settings)
    words = [SPEC_NAME] if reproduce_spec(meta) else _flags(settings)
    return shlex.join(["python", "-m", "policybench", command, *words])


def reproduce_spec(meta: Metadata) -> str | None:
    """The file that the command names, if it needs one."""
    records = meta.kernels.values()
    if meta.program or any(record.definition is None for record in records):
        return None
    settings = _settings(meta)
    values = [v for own in settings["params"].values() for each in own.values() for v in each]
    has_exact_text = any(
        isinstance(v, dict) for v in (*values, *settings.get("present", {}).values())
    )
    has_options = len(settings.get("target", ())) > 1
    if not (has_exact_text or has_options or any(record.definition for record in records)):
        return None
    lines = [f"{key} = {_toml(value)}" for key, value in settings.items() if key != "kernel"]
    kernels = settings.get("kernel", [])
    if kernels and all(isinstance(kernel, dict) for kernel in kernels):
        for kernel in kernels:
            lines += [
                "",
                "[[kernel]]",
                *(f"{k} = {_toml(v)}" for k, v in kernel.items() if v is not None),
            ]
    elif kernels:
        lines.append(f"kernel = {_toml(kernels)}")
    return "\n".join(lines) + "\n"


def _settings(meta: Metadata) -> dict[str, Any]:
    """All of them, as the keys of a spec."""
    settings, records = dict(meta.spec), meta.kernels
    settings["kernel"] = [
        records[n].definition or n for n in settings["kernel"] if not records[n].target
    ]
    for target in (record.target for record in records.values() if record.target):
        settings["target"] = {k: v for k, v in target.items() if v is not None and v is not False}
    if tuning := meta.tuning:
        settings.pop("extra_replicates", None)
        settings.get("target", {}).pop("tunable", None)
        tunable = [*dict.fromkeys(name for record in records.values() for name in record.tunable)]
        own = {
            "present": tuning.present,
            "budget": tuning.budget_s,
            "worst_case": tuning.worst_case,
        }
        settings |= {key: value for key, value in {**own, "tunable": tunable}.items() if value}
    return {key: value for key, value in settings.items() if value != []}


def _flags(settings: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in settings.items():
        flag = f"--{key.replace('_', '-')}"
        if key == "params":
            own = (f"{k}.{name}={_listed(v)}" for k in value for name, v in value[k].items())
            words += [word for setting in own for word in ("--param", setting)]
        elif key == "present":
            words += [word for name, v in value.items() for word in (flag, f"{name}={v}")]
        elif value is True:
            words.append(flag)
        else:
            words += [flag, value["function"] if key == "target" else _listed(value)]
    return words


def _call(function: str, first: list[str], settings: Mapping[str, Any]) -> str:
    given = (f"{key}={value!r}" for key, value in settings.items())
    return f"policybench.{function}({', '.join([*first, *given])})"


def _listed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _toml(value: Any) -> str:
    """Tables are inline. A TOML library would reorder them, and a kernel's arguments with them."""
    if isinstance(value, dict):
        pairs = (f"{_toml(k)} = {_toml(v)}" for k, v in value.items() if v is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, float):
        return repr(value)
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
