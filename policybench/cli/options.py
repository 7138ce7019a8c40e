"""What the commands share: flags, and writing the file that a flag names.

Values stay text here, so that flags, TOML and Python share one parser.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from policybench.errors import UsageError
from policybench.model.axes import AXES

F = TypeVar("F", bound=Callable[..., Any])


def option(name: str, metavar: str, text: str, other_name: str = "") -> Any:
    return typer.Option(
        *filter(None, (name, other_name)), metavar=metavar, help=text, show_default=False
    )


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def with_axis_flags(after: str) -> Callable[[F], F]:
    """Give a command a flag for each axis, in place of its **axes."""

    def decorate(command: F) -> F:
        signature = inspect.signature(command)
        *named, _ = signature.parameters.values()
        flags = [
            named[-1].replace(
                name=axis.name,
                annotation=Annotated[
                    Values,
                    option(f"--{axis.name.replace('_', '-')}", "LIST", axis.help, axis.other_flag),
                ],
            )
            for axis in AXES
        ]
        at = list(signature.parameters).index(after) + 1
        command.__signature__ = signature.replace(parameters=[*named[:at], *flags, *named[at:]])  # type: ignore[attr-defined]
        return command

    return decorate


def pairs(name: str, flags: list[str] | None, example: str) -> dict[str, list[str]]:
    """The values of a repeatable NAME=LIST flag, by name."""
    found: dict[str, list[str]] = {}
    for flag in flags or ():
        key, equals, values = flag.partition("=")
        if not equals:
            raise UsageError(f"{name}: {flag!r} has no '='. For example, write {example}.")
        found.setdefault(key, []).append(values)
    return found


Values = list[str] | None
Runs = Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders of runs.")]
Format = Annotated[str, option("--format", "NAME", "table, csv, json or markdown.")]

# The flags that `sweep` and `tune` share.
Value = str | None
Kernels = Annotated[Values, option("--kernel", "LIST", "See `policybench kernels`.")]
Params = Annotated[
    Values, option("--param", "[KERNEL.]NAME=LIST", "A kernel's own parameter. Repeatable.")
]
Sizes = Annotated[
    Value, option("--sizes", "FILE.csv", "Problem sizes, with a column for each parameter.")
]
Where = Annotated[Value, option("--where", "CONDITION", "What a cell must meet, as in n % 4 == 0.")]
Policies = Annotated[
    Values, option("--policy", "LIST", "default, spread, load_balancing or unset.")
]
Seed = Annotated[Value, option("--seed", "N", "Seeds the order and the input. [default: random]")]
Threshold = Annotated[
    Value, option("--threshold", "X", "The least difference that counts. [default: 0.02]")
]
Devices = Annotated[Values, option("--device", "LIST", "GPU indexes or UUIDs, or all.")]
Out = Annotated[
    Path | None, option("--out", "DIR", "The run's folder. [default: a new one in results/]")
]
Resume = Annotated[Path | None, option("--resume", "RUN", "Finish an interrupted run.")]


def write_file(path: Path, content: bytes, is_named_by_user: bool = True) -> None:
    from policybench.store.ownership import require_own_picture, write_atomically

    try:
        if not is_named_by_user:
            require_own_picture(path)
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(content)
        else:
            write_atomically(path.resolve(), content)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    typer.echo(f"Wrote {path}", err=True)


def write_figure(path: Path, figure: Any, is_named_by_user: bool = True) -> None:
    from policybench.report.figures.style import rendered

    suffix = path.suffix.lower()
    if suffix not in (".png", ".svg"):
        raise UsageError(f"{path}: a plot's name must end in .png or .svg.")
    write_file(path, rendered(figure, suffix[1:]), is_named_by_user)
