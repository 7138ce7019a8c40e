"""The command line: parse, call the API, print.

Commands import what they use when they run, so that `--help` is quick.
"""

import sys
import traceback
from typing import Annotated

import typer

from policybench.cli import explain, machine, show, sweep, track, tune, watch
from policybench.cli.output import forgiving_stdout
from policybench.cli.signals import end_as, unwind_on_signals
from policybench.errors import PolicybenchError
from policybench.model.values import printable
from policybench.version import __version__

_CRASHED = 70  # EX_SOFTWARE

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
# Whatever follows the program's name is the program's.
app.command(context_settings={"allow_interspersed_args": False})(watch.watch)
for command in (
    watch.apply,
    watch.verify,
    *(sweep.sweep, tune.tune, show.show, show.report, explain.explain, explain.predict),
    *(track.compare, track.history, machine.kernels, machine.doctor),
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"policybench {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Which cluster scheduling policy to use, by how much, and how sure that is.

    Exit status: 0 fine, 1 a regression or a failed cell, 2 bad usage or input, 3 no usable GPU.
    """


def main() -> None:
    unwind_on_signals()
    try:
        with forgiving_stdout():
            app(prog_name="policybench")
    except PolicybenchError as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        end_as(error.exit_status, error.signal)
    except Exception:  # a bug of ours, which Python's own status would make look like a regression
        traceback.print_exc()
        sys.exit(_CRASHED)
