"""Put a policy table into force: in a graph, in a program, or in a folder to ship."""

import itertools
import logging
import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.intercept import causes, library
from policybench.intercept.applied import Applied
from policybench.intercept.program import Ending, parse_command, preloading, run_program
from policybench.model import values
from policybench.model.policy_table import is_plain, read_table, table_text
from policybench.model.rule import Rule
from policybench.store.folders import POLICY_TABLE, writing_to

ENVIRONMENT, SCRIPT = "policybench.env", "policybench.sh"
_REBUILD = "For another processor, or a C library older than glibc 2.28, run: sh rebuild.sh"
_REBUILD_SCRIPT = f"""\
# Builds the library for this machine. CC may name a compiler for another.
cd "$(dirname "$0")" &&
  ${{CC:-cc}} {shlex.join(library.FLAGS)} source/*.c {shlex.join(library.LIBRARIES)} -o new.so &&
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
    rules, words = rules_of(table), parse_command(command)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        scratch = causes.prepare(Path(name))
        with writing_to(scratch):
            (scratch / POLICY_TABLE).write_text(table_text(rules), "utf-8")
        # A process that the program starts may outlive it, and `scratch`.
        settings = {"TABLE": library.kept(scratch / POLICY_TABLE, "tables"), "LOG": scratch}
        ending = run_program(words, preloading(library.library(scratch), settings))
        lines = Applied.read(rules, scratch, words).lines()
    log.warning("policybench: %s", values.printable("\n".join(lines)))
    return ending


def export(table: Any, folder: Path) -> list[str]:
    """Returns the lines that set the environment."""
    rules, folder = rules_of(table), values.path(folder).absolute()
    if not library.can_be_preloaded(folder):
        raise UsageError(f"LD_PRELOAD cannot name {folder}. Choose a path with no space or colon.")
    lines = [f"LD_PRELOAD={folder / library.NAME}", f"POLICYBENCH_TABLE={folder / POLICY_TABLE}"]
    notes = [
        "# Set these for the program, with the paths that this folder has where it runs.",
        f"# {_REBUILD}",
    ]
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
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            # Replaced, not overwritten: a running program may have the old one loaded.
            built = library.cached_library(Path(scratch))
            Path(shutil.copy(built, Path(scratch, "new"))).replace(folder / library.NAME)
        for stale in (folder / "source").glob("*.c"):
            if stale.read_bytes().count(b'#include "policybench.h"'):  # of an earlier release
                stale.unlink()
        shutil.copytree(library.SOURCE, folder / "source", dirs_exist_ok=True)
        _write_plain_table(rules, folder / POLICY_TABLE)
        (folder / ENVIRONMENT).write_bytes(os.fsencode("\n".join([*notes, *lines, ""])))
        names = {"folder": shlex.quote(str(folder)), "library": library.NAME, "table": POLICY_TABLE}
        (folder / SCRIPT).write_bytes(os.fsencode(_SCRIPT.format(**names)))
        (folder / "rebuild.sh").write_text(_REBUILD_SCRIPT)
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
    log.warning(
        "To apply it, source %s, or set the variables in %s. %s",
        folder / SCRIPT,
        ENVIRONMENT,
        _REBUILD,
    )
    return lines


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
