"""`policybench compare` and `policybench history`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from policybench.cli.options import Format, Values, option, switch, write_figure


def compare(
    runs: Annotated[
        list[Path],
        typer.Argument(
            metavar="[BASE...] NEW",
            help="The base runs are pooled. A run of sweep --against needs none.",
        ),
    ],
    threshold: Annotated[
        str | None,
        option("--threshold", "X", "The least change that counts. [default: 0.05; paired, 0.01]"),
    ] = None,
    fail_on: Annotated[
        Values, option("--fail-on", "LIST", "unclear: fail on every unclear series.")
    ] = None,
    allow_missing: Annotated[
        bool, switch("--allow-missing", "The new run is only a part of the base, on purpose.")
    ] = False,
    allow_mismatch: Annotated[
        bool, switch("--allow-mismatch", "Compare different GPU models or conditions.")
    ] = False,
    format: Annotated[
        str, option("--format", "NAME", "table, markdown, json, junit, benchmark-action or csv.")
    ] = "table",
    everything: Annotated[bool, switch("--all", "List every row in the table.")] = False,
) -> None:
    """Compare a run with a baseline. Exit 1 on a likely slowdown, or a failed or missing cell."""
    import policybench
    from policybench.model import values
    from policybench.report.text.blocks import print_blocks
    from policybench.report.text.export import to_csv
    from policybench.tracking import ci_formats
    from policybench.tracking.screens import comparison_markdown, comparison_screen

    writers: dict[str, Callable[[Any], str]] = {
        "markdown": comparison_markdown,
        "json": ci_formats.comparison_json,
        "junit": ci_formats.comparison_junit,
        "benchmark-action": ci_formats.benchmark_action_json,
        "csv": lambda outcome: to_csv(outcome.table),
    }
    format = values.choice("--format", format, ["table", *writers])
    least = None if threshold is None else values.threshold("--threshold", threshold)
    outcome = policybench.compare(
        runs[:-1] or runs[0],
        runs[-1] if runs[1:] else None,
        least,
        fail_on=fail_on or (),
        allow_missing=allow_missing,
        allow_mismatch=allow_mismatch,
    ).outcome()
    if format == "table":
        print_blocks(comparison_screen(outcome, everything))
    else:
        typer.echo(writers[format](outcome), nl=False)
    raise typer.Exit(0 if outcome.passed else 1)


def history(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of runs.")],
    threshold: Annotated[
        str, option("--threshold", "X", "The least step to report. [default: 0.03]")
    ] = "0.03",
    format: Format = "table",
    times: Annotated[
        bool, switch("--times", "Print every run's times instead of the steps.")
    ] = False,
    drifts: Annotated[bool, switch("--drifts", "Print the drifts instead of the steps.")] = False,
    plots: Annotated[Path | None, option("--plots", "DIR", "Draw each GPU's trends here.")] = None,
) -> None:
    """Find the commit or driver at which times stepped up or down, and slow drift."""
    import policybench
    from policybench.model import values
    from policybench.report.text.blocks import print_blocks
    from policybench.report.text.export import EXPORTERS
    from policybench.store.folders import slug
    from policybench.tracking.screens import history_screen

    format = values.choice("--format", format, ["table", *EXPORTERS])
    found = policybench.history(folder, values.threshold("--threshold", threshold))
    if format == "table" and not (times or drifts):
        print_blocks(history_screen(found.runs, found.steps, found.drifts))
    else:
        export = EXPORTERS.get(format, EXPORTERS["markdown"])
        typer.echo(
            export(found.times if times else found.drifts if drifts else found.steps), nl=False
        )
    for gpu in found.times["gpu"].unique() if plots else ():
        figure = policybench.plots.history(found, gpu=[gpu])
        write_figure(Path(plots or "") / f"{slug(gpu)}.png", figure, is_named_by_user=False)
