"""`policybench show`."""

from typing import Annotated

import typer

from policybench.cli.options import Format, Runs, switch


def show(
    runs: Runs,
    format: Format = "table",
    everything: Annotated[bool, switch("--all", "List every verdict in the table.")] = False,
) -> None:
    """Print stored runs. Several are compared side by side."""
    from policybench.plan.values import choice
    from policybench.report.console import print_blocks
    from policybench.report.export import EXPORTERS
    from policybench.report.labels import telling_axes
    from policybench.report.screen import run_screen, trouble_lines
    from policybench.report.views import full_view, gpus_view
    from policybench.run import read_all

    format = choice("--format", format, ["table", *EXPORTERS])
    run = read_all(runs)
    if format == "table":
        print_blocks(run_screen(run, everything))
    else:
        for part in run.runs:
            trouble = [trouble_lines(part, status, everything) for status in ("skipped", "failed")]
            for line in (*trouble[0], *trouble[1], *part.warnings):
                typer.echo(f"{part.path}: {line}", err=True)
        table = run.summary
        if format == "markdown":
            view = gpus_view if len(run.runs) > 1 else full_view
            table = view(run.verdicts, telling_axes(run.cells))
        typer.echo(EXPORTERS[format](table), nl=False)
