"""Put a policy table into force: in a graph, in a program, or in a folder to ship."""

import itertools
import logging
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.intercept import library
from policybench.intercept.log import Log, read_logs
from policybench.intercept.program import parse_command, run_preloaded
from policybench.model import values
from policybench.model.policy_table import is_plain, read_table, table_text
from policybench.model.rule import Rule
from policybench.store.folders import POLICY_TABLE

ENVIRONMENT = "policybench.env"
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


def apply_to_program(table: Any, command: object) -> int:
    """Returns the program's exit status."""
    rules, words = rules_of(table), parse_command(command)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        (scratch / POLICY_TABLE).write_text(table_text(rules), "utf-8")
        # A process that the program starts may outlive it, and `scratch`.
        settings = {"TABLE": library.kept(scratch / POLICY_TABLE, "tables"), "LOG": scratch}
        status = run_preloaded(words, library.library(scratch), settings)
        logs = list(read_logs(scratch))
    for note in dict.fromkeys(note for each in logs for note in each.notes):
        log.warning("policybench: %s", note)
    if not any(site.other for each in logs for site in each.sites.values()):
        log.warning(
            "policybench: the table changed nothing, as %s.", why_nothing_changed(rules, logs)
        )
    return status


def why_nothing_changed(rules: Sequence[Rule], logs: Sequence[Log]) -> str:
    if not rules:
        return "it is empty"
    if any(each.sites for each in logs):
        return "the launches that it names are left alone"
    models = " or ".join(dict.fromkeys(rule.gpu for rule in rules))
    return f"the program made none of its launches on {models}, or has their policies already"


def export(table: Any, folder: Path) -> list[str]:
    """Returns the lines that set the environment."""
    rules, folder = rules_of(table), values.path(folder).absolute()
    if not library.can_be_preloaded(folder):
        raise UsageError(f"LD_PRELOAD cannot name {folder}. Choose a path with no space or colon.")
    lines = [f"LD_PRELOAD={folder / library.NAME}", f"POLICYBENCH_TABLE={folder / POLICY_TABLE}"]
    rebuild = ["cc", *library.FLAGS, *library.LIBRARIES]
    notes = [
        "# Set these for the program, with the paths that this folder has where it runs.",
        f"# For an older C library, rebuild: {shlex.join(rebuild)} source/*.c -o {library.NAME}",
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
            built = library.library(Path(scratch))
            Path(shutil.copy(built, Path(scratch, "new"))).replace(folder / library.NAME)
        shutil.copytree(library.SOURCE, folder / "source", dirs_exist_ok=True)
        _write_plain_table(rules, folder / POLICY_TABLE)
        (folder / ENVIRONMENT).write_text("\n".join([*notes, *lines, ""]), "utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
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
    return [
        rule
        for part in parts_of(table if isinstance(table, Run) else load(table))
        for rule in (
            read_table(part.path / POLICY_TABLE)
            if part.path and (part.path / POLICY_TABLE).is_file()
            else part.policy_table
        )
    ]
