"""`policybench show` and `policybench report`: stored runs, to look at."""

from pathlib import Path
from typing import Annotated, Any

import typer

from policybench.cli.options import Format, Runs, option, pairs, switch, write_figure, write_file
from policybench.errors import UsageError


def show(
    runs: Runs,
    format: Format = "table",
    everything: Annotated[bool, switch("--all", "Also print what one screen leaves out.")] = False,
) -> None:
    """Print stored runs. Several are compared side by side."""
    from policybench.analysis.results import stacked
    from policybench.api.run import parts_of, read_all
    from policybench.model.values import choice
    from policybench.report.labels import distinguishing_axes
    from policybench.report.presenters.base import presenter_of
    from policybench.report.text.blocks import print_blocks
    from policybench.report.text.export import EXPORTERS
    from policybench.report.text.screen import run_screen, trouble_lines
    from policybench.report.text.views import full_view, gpus_view

    format = choice("--format", format, ["table", *EXPORTERS])
    run = read_all(runs)
    if format == "table":
        print_blocks(run_screen(parts_of(run), everything))
    elif (
        format == "markdown"
        and len(run.runs) == 1
        and (text := presenter_of(parts_of(run)[0]).markdown())
    ):
        typer.echo(text, nl=False)
    else:
        for part in run.runs:
            trouble = [
                trouble_lines(part.cells, status, everything) for status in ("skipped", "failed")
            ]
            for line in (*trouble[0], *trouble[1], *part.warnings):
                typer.echo(f"{part.path}: {line}", err=True)
        table = stacked(presenter_of(part).exported() for part in parts_of(run))
        if format == "markdown":
            view = gpus_view if len(run.runs) > 1 else full_view
            table = view(run.verdicts, distinguishing_axes(run.cells))
        typer.echo(EXPORTERS[format](table), nl=False)


_PLOTS = (
    "heatmap",
    "along",
    "gpu_against_gpu",
    "distribution",
    "placement",
    "history",
    "time_by_kernel",
    "bands",
    "search",
)


def report(
    runs: Runs,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE", help=".html, or for one plot .png or .svg."),
    ] = Path("report.html"),
    plot: Annotated[
        str | None, option("--plot", "NAME", f"{', '.join(_PLOTS)}. [default: heatmap]")
    ] = None,
    where: Annotated[
        list[str] | None, option("--where", "AXIS=LIST", "Select cells to plot. Repeatable.")
    ] = None,
    x: Annotated[str | None, option("--x", "AXIS", "For along. [default: cluster_size]")] = None,
    y: Annotated[str | None, option("--y", "NAME", "time_us, throughput or ratio.")] = None,
) -> None:
    """Write a self-contained HTML report of stored runs, or draw one plot of them."""
    import policybench
    from policybench.model.values import choice

    suffix = output.suffix.lower()
    if suffix in (".html", ".htm") and not (plot or where or x or y):
        from policybench.api.run import parts_of
        from policybench.report.html.page import report_html

        return write_file(output, report_html(parts_of(policybench.load(runs))).encode())
    if suffix not in (".png", ".svg"):
        raise UsageError(f"{output}: use .html for the report, and .png or .svg for a plot.")
    name = choice("--plot", plot or "heatmap", _PLOTS)
    settings: dict[str, Any] = pairs("--where", where, "kernel=fma")
    if reserved := {"data", "x", "y"} & set(settings):
        raise UsageError(
            f"--where: {reserved.pop()} is not an axis. Select it as params=NAME=VALUE."
        )
    settings.update(x=x, y=y)
    if (x and name != "along") or (y and name not in ("along", "gpu_against_gpu")):
        raise UsageError("--x is for --plot along, and --y for along and gpu_against_gpu.")
    if name == "history" and len(runs) > 1:
        raise UsageError("The history plot takes one folder of runs.")
    draw = getattr(policybench.plots, name)
    write_figure(
        output,
        draw(runs[0] if len(runs) == 1 else runs, **{k: v for k, v in settings.items() if v}),
    )
