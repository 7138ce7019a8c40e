"""Shorthand for flags. Values stay text here, so that flags, TOML and Python share one parser."""

from typing import Any

import typer


def option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)
