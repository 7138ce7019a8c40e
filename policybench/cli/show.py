"""`policybench show`."""

from pathlib import Path
from typing import Annotated

import typer

from policybench.cli.options import option, switch


def show(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders of runs.")],
    format: Annotated[str, option("--format", "NAME", "table, csv, json or markdown.")] = "table",
    everything: Annotated[bool, switch("--all", "List every verdict in the table.")] = False,
    plots: Annotated[Path | None, option("--plots", "DIR", "Draw the heatmaps here too.")] = None,
) -> None:
    """Print stored runs. Several are compared side by side."""
    from policybench.plan.values import choice
    from policybench.report.console import make_console
    from policybench.report.export import EXPORTERS
    from policybench.report.labels import telling_axes
    from policybench.report.terminal import print_run
    from policybench.report.views import full_view, gpus_view
    from policybench.run import load, read_all
    from policybench.sweeping.publish import write_plots

    format = choice("--format", format, ["table", *EXPORTERS])
    if format == "table":
        run = read_all(runs)  # the screen has the warnings
        print_run(make_console(), run, everything)
    else:
        run = load(runs)
        table = run.summary
        if format == "markdown":
            view = gpus_view if len(run.runs) > 1 else full_view
            table = view(run.verdicts, telling_axes(run.cells))
        typer.echo(EXPORTERS[format](table), nl=False)
    if plots:
        typer.echo(f"Drew {len(write_plots(run, plots))} plots in {plots}", err=True)
