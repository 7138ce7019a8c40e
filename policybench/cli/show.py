"""`policybench show` and `policybench report`: stored runs, to look at."""

import inspect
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
    from policybench.api.run import parts_of, public_table, read_all
    from policybench.model.values import choice
    from policybench.report.labels import distinguishing_axes
    from policybench.report.presenters.base import presenter_of
    from policybench.report.screen import run_screen, trouble_lines
    from policybench.report.text.blocks import print_blocks
    from policybench.report.text.export import EXPORTERS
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
        table = public_table(parts_of(run), lambda part: presenter_of(part).exported())
        if format == "markdown":
            view = gpus_view if len(run.runs) > 1 else full_view
            table = view(run.verdicts, distinguishing_axes(run.cells))
        typer.echo(EXPORTERS[format](table), nl=False)


_PLOTS = (
    "heatmap",
    "along",
    "winners",
    "gain_by_size",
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
        Path | None,
        option(
            "--output", "FILE", ".html, or for one plot .png or .svg. [default: report.html]", "-o"
        ),
    ] = None,
    plot: Annotated[
        str | None, option("--plot", "NAME", f"{', '.join(_PLOTS)}. [default: heatmap]")
    ] = None,
    where: Annotated[
        list[str] | None, option("--where", "AXIS=LIST", "Select cells to plot. Repeatable.")
    ] = None,
    x: Annotated[
        str | None, option("--x", "AXIS", "An axis or a parameter, for along and winners.")
    ] = None,
    y: Annotated[
        str | None, option("--y", "NAME", "time_us, throughput or ratio; or a parameter.")
    ] = None,
) -> None:
    """Write a self-contained HTML report of stored runs, or draw one plot of them."""
    import policybench
    from policybench.model.values import choice

    is_named_by_user = bool(output)
    output = output or Path("report.html")
    suffix = output.suffix.lower()
    if suffix in (".html", ".htm") and not (plot or where or x or y):
        from policybench.api.run import parts_of
        from policybench.report.html.page import report_html

        page = report_html(parts_of(policybench.load(runs)))
        return write_file(output, page.encode(), is_named_by_user)
    if suffix not in (".png", ".svg"):
        raise UsageError(f"{output}: use .html for the report, and .png or .svg for a plot.")
    name = choice("--plot", plot or "heatmap", _PLOTS)
    settings: dict[str, Any] = pairs("--where", where, "kernel=fma")
    reserved = {"data", "x", "y"} & set(settings)
    if reserved:
        raise UsageError(
            f"--where: {reserved.pop()} is not an axis. Select it as params=NAME=VALUE."
        )
    draw = getattr(policybench.plots, name)
    for key, value in {"x": x, "y": y}.items():
        if value and key not in inspect.signature(draw).parameters:
            raise UsageError(f"--plot {name} takes no --{key}.")
        settings[key] = value
    if name == "history" and len(runs) > 1:
        raise UsageError("The history plot takes one folder of runs.")
    write_figure(
        output,
        draw(runs[0] if len(runs) == 1 else runs, **{k: v for k, v in settings.items() if v}),
    )
