"""Read a `[kernel]` table, or the same as a dict from Python."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.kernels.own import checking
from policybench.kernels.own.arguments import Argument, Declared, Scalar, parse_argument
from policybench.kernels.own.functions import FileFunction, existing
from policybench.kernels.own.kernel import AXIS_NAMES, GPU_NAMES, GRID_NAMES, OwnKernel
from policybench.kernels.source import Source
from policybench.plan import values
from policybench.plan.values import FreeParameter

_KEYS = (
    *("name", "source", "code", "entry", "include", "defines", "params", "args", "outputs"),
    *("grid", "block", "shared_bytes", "bytes", "flops", "reference", *checking.KEYS),
)


def define_kernel(given: Mapping[str, Any], folder: Path) -> OwnKernel:
    """Paths are relative to `folder`."""
    table = values.table("kernel", given, _KEYS)
    if "entry" not in table or ("source" in table) == ("code" in table):
        raise UsageError("kernel: give its entry, and its source (a .cu or .cubin file) or code.")
    name = str(table.get("name") or str(table["entry"]).partition("<")[0].strip())
    source = _source(name, table, folder)
    arguments = {
        key: parse_argument(f"{name}.args.{key}", value)
        for key, value in _mapping(f"{name}.args", table.get("args", {})).items()
    }
    if "bytes" in table and "flops" in table:
        raise UsageError(f"{name}: give bytes or flops, not both.")
    sizes: dict[str, Any] = {
        key: table[key] for key in ("grid", "block", "shared_bytes") if key in table
    }
    reference = _reference(name, table.get("reference"), folder)

    stored = {**table, "include": [str(path) for path in source.include_dirs]}
    if "source" in table:
        stored["source"] = str(source.path)
    if isinstance(reference, FileFunction):
        stored["reference"] = str(reference)
    return OwnKernel(
        name=name,
        source=source,
        parameters=free_parameters(
            name, table.get("params", {}), (*AXIS_NAMES, *GPU_NAMES, *GRID_NAMES)
        ),
        arguments=arguments,
        outputs=_outputs(name, arguments, table.get("outputs")),
        sizes={**sizes, "work": table.get("bytes", table.get("flops"))},
        unit="GB/s" if "bytes" in table else "GFLOP/s" if "flops" in table else None,
        reference=reference,
        checking=checking.Checking.parse(name, table),
        definition=_as_json(stored),
    )


def free_parameters(owner: str, given: object, taken: tuple[str, ...]) -> dict[str, FreeParameter]:
    parameters = {}
    for name, listed in _mapping(f"{owner}.params", given).items():
        if not name.isidentifier() or name in taken:
            raise values.rejected(f"{owner}.params", name, f"a name other than {', '.join(taken)}")
        key = f"{owner}.params.{name}"
        parameters[name] = FreeParameter(values.axis(key, listed, FreeParameter().parse))
    return parameters


def _source(name: str, table: Mapping[str, Any], folder: Path) -> Source:
    given = table.get("include", [])
    names = given if isinstance(given, list | tuple) else [given]
    include_dirs = tuple((folder / Path(str(each)).expanduser()).resolve() for each in names)
    if missing := [path for path in include_dirs if not path.is_dir()]:
        raise UsageError(f"{name}.include: there is no folder {missing[0]}.")
    defines = tuple(_mapping(f"{name}.defines", table.get("defines", {})).items())
    entry = str(table["entry"])
    if "code" in table:
        path = folder.resolve() / (re.sub(r"\W+", "_", name) + ".cu")  # for the compiler's messages
        return Source(path, entry, defines, include_dirs, str(table["code"]))
    source = Source(
        existing(f"{name}.source", table["source"], folder), entry, defines, include_dirs
    )
    if source.is_cubin and (defines or include_dirs):
        raise UsageError(f"{name}: a cubin is compiled already. Leave out defines and include.")
    return source


def _outputs(name: str, arguments: Mapping[str, Argument], named: object) -> frozenset[str]:
    arrays = {key: each for key, each in arguments.items() if not isinstance(each, Scalar)}
    unfilled = [
        key for key, each in arrays.items() if isinstance(each, Declared) and each.fill is None
    ]
    if not named:
        return frozenset(unfilled)
    chosen = values.axis(
        f"{name}.outputs", named, lambda key, word: values.choice(key, word, arrays)
    )
    return frozenset([*unfilled, *chosen])


def _reference(name: str, given: object, folder: Path) -> FileFunction | bytes | None:
    if given is None:
        return None
    if not callable(given):
        return FileFunction.parse(f"{name}.reference", given, folder)
    import cloudpickle  # plain pickle refuses lambdas and what a notebook defines

    try:
        return cloudpickle.dumps(given)
    except Exception as error:
        raise UsageError(
            f"{name}.reference cannot be sent to a worker process ({error}). "
            "Have it use only its arguments and imported modules."
        ) from None


def _mapping(key: str, given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise values.rejected(key, given, "a table, with a name for each entry")
    return {str(name): value for name, value in given.items()}


def _as_json(table: Mapping[str, Any]) -> dict[str, Any] | None:
    try:
        return json.loads(json.dumps(table))
    except TypeError:
        return None
