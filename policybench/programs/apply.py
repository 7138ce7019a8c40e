"""Put a policy table into force: in a graph, in a program, or in a folder to ship."""

import itertools
import logging
import os
import shlex
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.policy_table import is_plain, read_table, table_text
from policybench.model.rule import Rule
from policybench.programs.intercept import causes, library
from policybench.programs.intercept.applied import Applied
from policybench.programs.intercept.program import Ending, parse_command, preloading, run_program
from policybench.store import ownership
from policybench.store.folders import POLICY_TABLE, writing_to

ENVIRONMENT, SCRIPT = "policybench.env", "policybench.sh"
_REBUILD = "For another processor, or a C library older than glibc 2.28, run: sh rebuild.sh"
_SOURCES = " ".join(f"source/{path.name}" for path in sorted(library.SOURCE.glob("*.c")))
_ENVIRONMENT_NOTE = (
    "# Set these for the program, with the paths that this folder has where it runs."
)
_REBUILD_SCRIPT = f"""\
# Builds the library for this machine. CC may name a compiler for another.
cd "$(dirname "$0")" &&
  ${{CC:-cc}} {shlex.join(library.FLAGS)} {_SOURCES} {shlex.join(library.LIBRARIES)} -o new.so &&
  mv new.so {library.NAME}
"""
_SCRIPT = """\
# Source this to apply the table to the programs that the shell then starts.
# Bash and zsh find its folder wherever it is moved. In another shell, set POLICYBENCH_FOLDER then.
policybench_folder={folder}
if [ -n "${{BASH_VERSION:-}}" ]; then
  policybench_folder=$(dirname "$BASH_SOURCE")
elif [ -n "${{ZSH_VERSION:-}}" ]; then
  policybench_folder=$(dirname "$0")
fi
policybench_folder=$(CDPATH= cd "${{POLICYBENCH_FOLDER:-$policybench_folder}}" && pwd)
case $policybench_folder in
  '' | *[:[:space:]]*) echo "policybench: its folder needs a path with no space or colon." >&2 ;;
  *)
    export LD_PRELOAD="${{LD_PRELOAD:+$LD_PRELOAD }}$policybench_folder/{library}"
    export POLICYBENCH_TABLE="$policybench_folder/{table}"
    ;;
esac
unset policybench_folder
"""
log = logging.getLogger("policybench")


def apply(table: Any, graph: Any) -> dict[str, str]:
    """Give the kernels of a graph the policies that a table has for them.

    `table` is a policy table's file, a Run or a run's folder. `graph` is a
    torch.cuda.CUDAGraph(keep_graph=True), which is instantiated again, or cuda.core's, or a
    CUgraph, whose later executables get the change. Returns the new policies, by kernel symbol.
    """
    from policybench.measuring import request
    from policybench.workloads.function import is_measurable

    rules = rules_of(table)
    if callable(graph) or not is_measurable(graph):
        raise values.rejected("graph", graph, "a CUDA graph. For a program, use the command")
    changed = request.BACKEND.apply(rules, graph)
    if not changed:
        log.warning("The table changes no kernel of this graph on this GPU model.")
    return changed


def apply_to_program(table: Any, command: object) -> Ending:
    rules = rules_of(table)
    words = parse_command(command)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        scratch = causes.prepare(Path(name))
        with writing_to(scratch):
            (scratch / POLICY_TABLE).write_text(table_text(rules), "utf-8")
        # A process that the program starts may outlive it, and `scratch`.
        settings = {
            "TABLE": library.copy_to_cache(scratch / POLICY_TABLE, "tables"),
            "LOG": scratch,
        }
        ending = run_program(words, preloading(library.library(scratch), settings))
        lines = Applied.read(rules, scratch, words).lines()
    log.warning("policybench: %s", values.printable("\n".join(lines)))
    return ending


def export(table: Any, folder: Path) -> list[str]:
    """Returns the lines that set the environment."""
    rules = rules_of(table)
    folder = values.path(folder).absolute()
    if not library.can_be_preloaded(folder):
        raise UsageError(f"LD_PRELOAD cannot name {folder}. Choose a path with no space or colon.")
    lines = [f"LD_PRELOAD={folder / library.NAME}", f"POLICYBENCH_TABLE={folder / POLICY_TABLE}"]
    is_exported = (
        isinstance(table, str | PathLike)
        and Path(table).resolve() == (folder / POLICY_TABLE).resolve()
    )
    if (
        (folder / POLICY_TABLE).exists()
        and not is_exported
        and read_table(folder / POLICY_TABLE) != rules
    ):
        raise UsageError(
            f"{folder / POLICY_TABLE} holds another table. Delete it, or choose another folder."
        )
    names = {"folder": shlex.quote(str(folder)), "library": library.NAME, "table": POLICY_TABLE}
    files = {f"source/{path.name}": path.read_bytes() for path in library.SOURCE.glob("*.[ch]")}
    files[ENVIRONMENT] = os.fsencode("\n".join([_ENVIRONMENT_NOTE, f"# {_REBUILD}", *lines, ""]))
    files[SCRIPT] = os.fsencode(_SCRIPT.format(**names))
    files["rebuild.sh"] = _REBUILD_SCRIPT.encode()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            files[library.NAME] = library.cached_library(Path(scratch)).read_bytes()
        ownership.write_export(folder, files, _known_to_be_ours(folder))
        _write_plain_table(rules, folder / POLICY_TABLE)
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
    log.warning(
        "To apply it, source %s, or set the variables in %s. %s",
        folder / SCRIPT,
        ENVIRONMENT,
        _REBUILD,
    )
    return lines


def _known_to_be_ours(folder: Path) -> frozenset[str]:
    """The library may have been rebuilt there."""
    return frozenset([library.NAME] if (folder / ownership.MANIFEST).exists() else [])


def _write_plain_table(rules: Sequence[Rule], path: Path) -> None:
    """A file that is there holds these rules. If a person gave it another form, it is set aside."""
    if path.exists() and not is_plain(path):
        copies = (path.with_suffix(f".edited-{number}.toml") for number in itertools.count(1))
        copy = path.rename(next(each for each in copies if not each.exists()))
        log.warning(
            "%s is now in the form that the library reads. Yours is kept as %s.", path, copy
        )
    if not path.exists():
        path.write_text(table_text(rules), "utf-8")


def rules_of(table: Any) -> Sequence[Rule]:
    """A run stands for the table in its folder, which a person may have edited."""
    if isinstance(table, str | PathLike):
        path = values.path(table)
        if not path.is_dir():
            return read_table(path)
        if (path / POLICY_TABLE).is_file():
            return read_table(path / POLICY_TABLE)
    from policybench.api.run import Run, load, parts_of

    if not isinstance(table, Run | str | PathLike):
        raise values.rejected("table", table, "a policy table's file, a Run or a run's folder")
    found = [
        rule
        for part in parts_of(table if isinstance(table, Run) else load(table))
        for rule in (
            read_table(part.path / POLICY_TABLE)
            if part.path and (part.path / POLICY_TABLE).is_file()
            else part.policy_table
        )
    ]
    return list(dict.fromkeys(found))
