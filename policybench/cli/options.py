"""Shorthand for flags. Values stay text here, so that flags, TOML and Python share one parser."""

from pathlib import Path
from typing import Annotated, Any

import typer

from policybench.errors import UsageError


def option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def pairs(name: str, flags: list[str] | None, example: str) -> dict[str, list[str]]:
    """The values of a repeatable NAME=LIST flag, by name."""
    found: dict[str, list[str]] = {}
    for flag in flags or ():
        key, equals, values = flag.partition("=")
        if not equals:
            raise UsageError(f"{name}: {flag!r} has no '='. Write, say, {example}.")
        found.setdefault(key, []).append(values)
    return found


Axis = list[str] | None
Runs = Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or folders of runs.")]
Format = Annotated[str, option("--format", "NAME", "table, csv, json or markdown.")]
