"""`policybench watch`, `apply` and `verify`: another program, with the library inside it."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from policybench.cli.options import Out, Values, option, switch
from policybench.cli.signals import end_as
from policybench.errors import UsageError

Command = Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...", show_default=False)]
Table = Annotated[Path, typer.Argument(metavar="TABLE", help="A policy table, or a run.")]
Value = str | None


def watch(
    command: Command = None,
    replicates: Annotated[
        Value, option("--replicates", "N", "Run it N times. [default: 1]")
    ] = None,
    skip: Annotated[
        Value, option("--skip", "SECONDS", "A warm-up to leave alone, from the start of CUDA.")
    ] = None,
    duration: Annotated[
        Value, option("--duration", "SECONDS", "Then watch for this long. The program goes on.")
    ] = None,
    kernel: Annotated[
        Values,
        option("--kernel", "LIST", "Only symbols that contain one of these; * is a wildcard."),
    ] = None,
    threshold: Annotated[
        Value, option("--threshold", "X", "The least difference that counts. [default: 0.02]")
    ] = None,
    seed: Annotated[
        Value, option("--seed", "N", "Seeds the order of the arms. [default: random]")
    ] = None,
    independent_blocks: Annotated[
        bool, switch("--independent-blocks", "No block waits for another cluster: try any policy.")
    ] = False,
    capture: Annotated[
        Value, option("--capture", "KERNEL", "Save its launches and their memory, for tune.")
    ] = None,
    capture_shapes: Annotated[
        Value, option("--capture-shapes", "N", "Save its N costliest shapes. [default: 3]")
    ] = None,
    capture_limit: Annotated[
        Value, option("--capture-limit", "MB", "The most memory for one launch. [default: 2000]")
    ] = None,
    out: Out = None,
) -> None:
    """Run a program unchanged, and compare the policies on its launches where they run.

    Standard output and the exit status are the program's. The verdicts go to standard error.
    """
    import policybench

    flags = {"replicates": replicates, "skip": skip, "duration": duration, "seed": seed}
    given: dict[str, Any] = {**flags, "kernel": kernel, "threshold": threshold, "out": out}
    given |= {"capture": capture, "capture_shapes": capture_shapes, "capture_limit": capture_limit}
    run = policybench.watch(
        command or [],
        independent_blocks=independent_blocks,
        **{name: value for name, value in given.items() if value not in (None, [])},
    )
    from policybench.api.run import parts_of
    from policybench.report.screen import run_screen
    from policybench.report.text.blocks import print_blocks

    for part in run.runs:
        typer.echo(f"Stored in {part.path}", err=True)
    print_blocks(run_screen(parts_of(run)), sys.stderr)
    program = run.runs[0].meta["program"]
    has_no_spec = bool(capture) and not program["captured"]
    end_as(program["exit_statuses"][-1] or int(has_no_spec), program["signal"])


def apply(
    table: Table,
    command: Command = None,
    folder: Annotated[
        Path | None, option("--export", "DIR", "Write what applies it without Python.")
    ] = None,
) -> None:
    """Run a program with the policies of a table. The exit status is the program's."""
    from policybench.programs.apply import apply_to_program, export

    if bool(command) == bool(folder):
        raise UsageError("Give either -- COMMAND or --export DIR.")
    if folder is None:
        ending = apply_to_program(table, command)
        end_as(ending.status, ending.signal)
    print(*export(table, folder), sep="\n")


def verify(
    table: Table,
    command: Command = None,
    metric: Annotated[
        Value,
        option(
            "--metric",
            "REGEX",
            "Finds the program's own figure in its output. [default: wall time]",
        ),
    ] = None,
    higher_is_better: Annotated[
        bool, switch("--higher-is-better", "The metric is a throughput.")
    ] = False,
    runs: Annotated[
        Value, option("--runs", "N", "The most runs on each side. [default: 20]")
    ] = None,
    threshold: Annotated[
        Value, option("--threshold", "X", "The least difference that counts. [default: 0.005]")
    ] = None,
    seed: Annotated[
        Value, option("--seed", "N", "Seeds the order of the runs. [default: random]")
    ] = None,
    format: Annotated[str, option("--format", "NAME", "table, markdown or json.")] = "table",
    out: Out = None,
) -> None:
    """Run a program with a table and without it, and judge by the program's own time.

    Exit 1 unless a slowdown is ruled out, or if the table is stale.
    """
    import policybench
    from policybench.api.run import parts_of
    from policybench.model.values import choice
    from policybench.programs.verify.presenter import VerifyPresenter
    from policybench.report.screen import run_screen
    from policybench.report.text.blocks import print_blocks

    format = choice("--format", format, ["table", "markdown", "json"])
    given: dict[str, Any] = {
        "metric": metric,
        "runs": runs,
        "threshold": threshold,
        "seed": seed,
        "out": out,
    }
    run = policybench.verify(
        table,
        command or [],
        higher_is_better=higher_is_better,
        **{name: value for name, value in given.items() if value is not None},
    )
    presenter = VerifyPresenter(parts_of(run)[0])
    if format == "table":
        print_blocks(run_screen(parts_of(run)))
    else:
        typer.echo(presenter.json() if format == "json" else presenter.markdown(), nl=False)
    typer.echo(f"Stored in {run.path}", err=True)
    raise typer.Exit(1 if presenter.results.objection else 0)
