"""`policybench explain` and `policybench predict`."""

from pathlib import Path
from typing import Annotated

import typer

from policybench.cli.options import Format, Runs, Values, option, switch, write_figure
from policybench.errors import UsageError


def explain(
    runs: Runs,
    cell: Annotated[int | None, option("--cell", "N", "Only this cell, with its chart.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="The SM-by-time chart, .png or .svg."),
    ] = None,
    everything: Annotated[bool, switch("--all", "List every one, not just the largest.")] = False,
    format: Format = "table",
) -> None:
    """Say why each faster or slower verdict came out so, and chart where the blocks went.

    The chart shows the cell given by --cell, or else the first run's largest win.
    """
    import policybench
    from policybench.api.run import parts_of
    from policybench.model.values import choice, integer
    from policybench.report.explanation import explanation_screen
    from policybench.report.presenters.cells import with_cells
    from policybench.report.presenters.reproduce import SPEC_NAME
    from policybench.report.text.blocks import print_blocks
    from policybench.report.text.export import EXPORTERS

    format = choice("--format", format, ["table", *EXPORTERS])
    run = policybench.load(runs)
    rows = run.explanations
    where = {}
    if cell is not None:
        if len(run.runs) > 1:
            raise UsageError("--cell numbers the cells of one run. Give just that run.")
        where = {"cell": integer("--cell", cell, 0, len(run.runs[0].cells) - 1)}
        rows = rows[rows["cell"] == cell]
    if format == "table":
        print_blocks(explanation_screen(parts_of(run), rows, cell, everything))
    else:
        typer.echo(EXPORTERS[format](rows), nl=False)
    if cell is not None and cell not in set(run.traces["cell"]):
        (results,) = parts_of(run)
        row = next(each for each in results.tables.cells.itertuples() if each.cell == cell)
        command = "".join(each.command_for_cell(row) for each in with_cells([results]))
        advice = f" If its kernel has source or PTX, this makes one:\n{command}" if command else ""
        if SPEC_NAME in command:
            advice += f"\n{SPEC_NAME} stands for the spec of that run."
        message = f"No trace of this cell was kept, so it has no chart.{advice}"
        if output:
            raise UsageError(message)
        typer.echo(message, err=True)
    elif output or cell is not None:
        figure = policybench.plots.placement(run, **where)
        write_figure(output or Path(f"cell-{cell}.png"), figure, is_named_by_user=bool(output))
    elif len(run.traces):
        typer.echo("For the SM-by-time chart, add -o chart.png or --cell N.", err=True)


def predict(
    cluster_size: Annotated[Values, option("--cluster-size", "LIST", "1 to 16 blocks.")] = None,
    blocks_per_sm: Annotated[Values, option("--blocks-per-sm", "LIST", "The occupancy.")] = None,
    blocks: Annotated[
        Values, option("--blocks", "LIST", "The grid. [default: SMs x blocks per SM]")
    ] = None,
    sm_groups: Annotated[
        Values, option("--sm-groups", "LIST", "The sizes of the GPU's SM groups.")
    ] = None,
    run: Annotated[Path | None, option("--run", "RUN", "Take the groups from this run.")] = None,
    neighbour: Annotated[
        Values, option("--neighbour", "LIST", "none, idle:N or memory:N.", "--neighbor")
    ] = None,
    sms: Annotated[Values, option("--sms", "LIST", "all, or the size of a partition.")] = None,
    format: Format = "table",
) -> None:
    """Say how a launch fits under each policy. Needs no GPU, given --sm-groups or --run."""
    import policybench
    from policybench.model.values import choice
    from policybench.report.text.blocks import print_blocks
    from policybench.report.text.export import EXPORTERS
    from policybench.report.text.findings import prediction_screen

    format = choice("--format", format, ["table", *EXPORTERS])
    given = (each or None for each in (sm_groups, cluster_size, blocks_per_sm, blocks))
    table = policybench.predict(*given, run=run, neighbour=neighbour or None, sms=sms or None)
    if format == "table":
        print_blocks(prediction_screen(table))
    else:
        typer.echo(EXPORTERS[format](table), nl=False)
