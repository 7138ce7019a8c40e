"""The command that measures a run's cells again, with a spec for what flags cannot say."""

from collections.abc import Mapping, Sequence
from typing import Any

from policybench.model.commands import command_to_copy
from policybench.model.metadata import Metadata
from policybench.model.toml_text import toml_line
from policybench.report.presenters.base import Reproduction

SPEC_NAME = "again.toml"


def spec_settings(meta: Metadata) -> dict[str, Any]:
    """All of a run's settings, as the keys of a spec. A kernel that held Python objects is None."""
    given: dict[str, list[Any]] = {"kernel": [], "target": []}
    for name in meta.spec["kernel"]:
        record = meta.kernels[name]
        given[record.spec_key].append(record.spec_value(name))
    settings = {**meta.spec, "kernel": given["kernel"]}
    for target in given["target"]:
        settings["target"] = {k: v for k, v in target.items() if v is not None and v is not False}
    return {key: value for key, value in settings.items() if value != []}


def from_spec(command: str, settings: Mapping[str, Any]) -> Reproduction:
    """A command with flags if they can express all the settings, or else with a spec file."""
    kernels = settings.get("kernel", [])
    others = {key: value for key, value in settings.items() if key != "kernel"}
    if None in kernels:
        return python_call(command, ["kernel=kernel"], others)
    listed = [each for parameters in settings["params"].values() for each in parameters.values()]
    values = [v for each in listed for v in (each if isinstance(each, list) else [each])]
    values += settings.get("sizes", [])
    present = settings.get("present", {})
    values += [*(present.values() if isinstance(present, dict) else present), *kernels]
    if len(settings.get("target", ())) <= 1 and not any(isinstance(v, dict) for v in values):
        return command_line(command, _flags(settings))
    lines = [*map(toml_line, others, others.values())]
    if all(isinstance(kernel, dict) for kernel in kernels):
        for kernel in kernels:
            lines += [
                "",
                "[[kernel]]",
                *(toml_line(k, v) for k, v in kernel.items() if v is not None),
            ]
    else:
        lines.append(toml_line("kernel", kernels))
    return Reproduction(command_line(command, [SPEC_NAME]).command, "\n".join(lines) + "\n")


def command_line(command: str, words: Sequence[str]) -> Reproduction:
    return Reproduction(command_to_copy(["python", "-m", "policybench", command, *words]))


def python_call(function: str, first: list[str], settings: Mapping[str, Any]) -> Reproduction:
    given = (f"{key}={value!r}" for key, value in settings.items())
    return Reproduction(f"policybench.{function}({', '.join([*first, *given])})")


def option_flags(options: Mapping[str, Any]) -> list[str]:
    """The options as flags, without those that are not set."""
    flags = {f"--{key.replace('_', '-')}": value for key, value in options.items()}
    return [
        flag if value is True else f"{flag}={_listed(value)}"
        for flag, value in flags.items()
        if value is not None and value is not False and value != []
    ]


def _flags(settings: Mapping[str, Any]) -> list[str]:
    words = []
    for key, value in settings.items():
        flag = f"--{key.replace('_', '-')}"
        if key == "params":
            settings_words = (
                f"{k}.{name}={_listed(v)}" for k in value for name, v in value[k].items()
            )
            words += [word for setting in settings_words for word in ("--param", setting)]
        elif key == "present":
            words += [word for name, v in value.items() for word in (flag, f"{name}={v}")]
        elif value is True:
            words.append(flag)
        else:
            words += [flag, value["function"] if key == "target" else _listed(value)]
    return words


def _listed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
