"""`policybench report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from policybench.cli.options import Runs, option, pairs
from policybench.cli.output import write_figure, write_file
from policybench.errors import UsageError

_PLOTS = ("heatmap", "along", "gpu_against_gpu", "distribution", "placement", "history")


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
    from policybench.plan.values import choice

    suffix = output.suffix.lower()
    if suffix in (".html", ".htm") and not (plot or where or x or y):
        from policybench.report.page import report_html

        return write_file(output, report_html(policybench.load(runs)).encode())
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
