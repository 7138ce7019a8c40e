"""Read a `[kernel]` table, or the same as a dict from Python."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.values import FreeParameter
from policybench.workloads.cuda_source import PREBUILT, Source
from policybench.workloads.source.arguments import (
    Argument,
    Declared,
    File,
    Pointer,
    Stored,
)
from policybench.workloads.source.declared import named
from policybench.workloads.source.kernel import TAKEN_NAMES, SourceKernel
from policybench.workloads.source.parse_argument import parse_argument
from policybench.workloads.source.reference import Reference
from policybench.workloads.user_code import CHECKING_KEYS, Checking, FileFunction, Work, existing

_MOST_PARAMETERS = 1000
_BUILD_KEYS = ("include", "defines", "flags", "compiler")
_KEYS = (
    *("name", "source", "code", "entry", *_BUILD_KEYS, "params", "args", "constants", "outputs"),
    *("grid", "block", "shared_bytes", "bytes", "flops", "reference", "tunable", *CHECKING_KEYS),
    *("results", "folder"),
)
_RESERVED_FLAGS = re.compile(
    r"(-(arch|code|gencode|o|c|ptx|fatbin|dc|dlto)|--(gpu-architecture|gpu-code|generate-code))(=|$)"
)


def define_kernel(given: Mapping[str, Any], folder: Path) -> SourceKernel:
    """Paths are relative to `folder`."""
    table = {
        key: value if key in ("args", "constants") else values.plain(value)
        for key, value in values.table("kernel", given, _KEYS).items()
    }
    folder = folder / values.path(str(table.get("folder", ".")))
    if "results" in table and not {"source", "code"} & table.keys():
        raise UsageError("kernel: a captured spec needs its source. Set that to the kernel's file.")
    if "entry" not in table or ("source" in table) == ("code" in table):
        raise UsageError("kernel: give its entry, and its source (a file) or its code.")
    name = str(table.get("name") or str(table["entry"]).partition("<")[0].strip())
    source = _source(name, table, folder)
    work = Work.parse(name, table)
    sizes: dict[str, Any] = {
        key: table[key] for key in ("grid", "block", "shared_bytes") if key in table
    }
    stored = {**table, "include": [str(path) for path in source.include_dirs]}
    if "flags" in table:
        stored["flags"] = source.flags
    if "source" in table:
        stored["source"] = str(source.path)
    reference = None
    if "reference" in table:
        reference = Reference.parse(f"{name}.reference", table["reference"], folder)
        if isinstance(reference.function, FileFunction):
            stored["reference"] = str(reference.function)
    outputs = table.get("outputs")
    tunable = table.get("tunable")
    parameters = free_parameters(name, table.get("params", {}), TAKEN_NAMES)
    parse_name = partial(values.choice, allowed=parameters)
    kernel = SourceKernel(
        name=name,
        source=source,
        parameters=parameters,
        tunable=values.axis(f"{name}.tunable", tunable, parse_name) if tunable else (),
        arguments=named(_arguments(f"{name}.args", table.get("args", {}), folder), source),
        constants=_arguments(f"{name}.constants", table.get("constants", {}), folder),
        named_outputs=values.axis(f"{name}.outputs", outputs, lambda _, n: str(n))
        if outputs
        else (),
        sizes={**sizes, "work": work.amount},
        work=work,
        reference=reference,
        checking=Checking.parse(name, table),
        definition=None,
        results=File(f"{name}.results", str(table["results"]), folder.resolve())
        if "results" in table
        else None,
    )
    if any(map(_names_a_file, kernel.members.values())):
        stored["folder"] = str(folder.resolve())
    kernel = replace(kernel, definition=_as_json(stored))
    for constant in kernel.constants:
        if constant in kernel.arguments or not re.fullmatch(r"\w+(::\w+)*", constant):
            allowed = "the variable's C++ name, which no argument may share"
            raise values.rejected(f"{name}.constants", constant, allowed)
    unfilled = [n for n in kernel.outputs if re.split(r"[.\[]", n)[0] in kernel.constants]
    if unfilled:
        _require_pointer_or_fill(name, unfilled[0], kernel.named_outputs)
    return kernel


def _require_pointer_or_fill(kernel: str, array: str, outputs: tuple[str, ...]) -> None:
    """With no fill an array is an output, which a table of constants is seldom meant to be."""
    if array not in outputs:
        raise UsageError(
            f"{kernel}.constants.{array}: give it a fill, or list it in outputs if the kernel "
            "writes through it."
        )


def _arguments(key: str, given: object, folder: Path) -> dict[str, Argument]:
    table = _mapping(key, given).items()
    return {name: parse_argument(f"{key}.{name}", value, folder.resolve()) for name, value in table}


def _names_a_file(argument: Argument) -> bool:
    if isinstance(argument, Declared):
        return bool(argument.comparison.function)
    return isinstance(argument, Stored | Pointer) or bool(getattr(argument, "content", None))


def free_parameters(owner: str, given: object, taken: tuple[str, ...]) -> dict[str, FreeParameter]:
    parameters = {}
    table = _mapping(f"{owner}.params", given)
    if len(table) > _MOST_PARAMETERS:
        raise UsageError(f"{owner}.params: more than {_MOST_PARAMETERS:,} parameters. List fewer.")
    for name, listed in table.items():
        if not name.isidentifier() or name in taken:
            raise values.rejected(f"{owner}.params", name, f"a name other than {', '.join(taken)}")
        key = f"{owner}.params.{name}"
        parameters[name] = FreeParameter(values.parameter_values(key, listed, FreeParameter()))
    return parameters


def _source(name: str, table: Mapping[str, Any], folder: Path) -> Source:
    given = table.get("include", [])
    flags, in_flags = _flags(f"{name}.flags", table.get("flags", []))
    names = [*(given if isinstance(given, list | tuple) else [given]), *in_flags]
    include_dirs = tuple((folder / values.path(str(each))).resolve() for each in names)
    missing = [path for path in include_dirs if not (path.is_dir() or "{" in str(path))]
    if missing:
        raise UsageError(f"{name}.include: there is no folder {missing[0]}.")
    defines = tuple(_mapping(f"{name}.defines", table.get("defines", {})).items())
    compiler = table.get("compiler")
    if compiler:
        compiler = values.choice(f"{name}.compiler", compiler, ("nvrtc", "nvcc"))
    if "code" in table:
        path = folder.resolve() / (re.sub(r"\W+", "_", name) + ".cu")  # for the compiler's messages
    else:
        path = existing(f"{name}.source", table["source"], folder)
    if "results" in table and path.suffix.lower() not in PREBUILT:  # saves the user a line
        roots = [each for each in path.parents if each.name == "include"]
        include_dirs = tuple(dict.fromkeys([*include_dirs, *roots[:1]]))
    code = str(table["code"]) if "code" in table else None
    source = Source(path, str(table["entry"]), defines, include_dirs, code, flags, compiler)
    if source.is_prebuilt and (build_keys := [key for key in _BUILD_KEYS if table.get(key)]):
        raise UsageError(f"{name}: {path.name} is compiled already. Leave out {build_keys[0]}.")
    return source


def _flags(key: str, given: object) -> tuple[tuple[str, ...], list[str]]:
    """The flags without -I, and the folders that -I names."""
    try:
        listed = shlex.split(given) if isinstance(given, str) else given
    except ValueError:
        listed = None
    if not isinstance(listed, list | tuple) or not all(
        isinstance(w, str) and "\0" not in w for w in listed
    ):
        raise values.rejected(key, given, 'a list such as ["--use_fast_math", "-std=c++20"]')
    flags = []
    folders = []
    words = iter(listed)
    for word in words:
        if _RESERVED_FLAGS.match(word):
            raise UsageError(
                f"{key}: leave out {word}. The kernel is built to a cubin for the GPU that it runs "
                "on, or in a dry run for --arch."
            )
        if word.startswith("-I"):
            folders.append(word[2:].lstrip("= ") or next(words, ""))
        else:
            flags.append(word)
    return tuple(flags), folders


def _mapping(key: str, given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise values.rejected(key, given, "a table, with a name for each entry")
    return {str(name): value for name, value in given.items()}


def _as_json(table: Mapping[str, Any]) -> dict[str, Any] | None:
    try:
        return json.loads(json.dumps(table))
    except TypeError:
        return None
