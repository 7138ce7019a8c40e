"""Printing. Nothing that passes through here is read as markup."""

from typing import IO

import pandas as pd
from rich.console import Console
from rich.table import Table

_PIPE_WIDTH = 200


def make_console(file: IO[str] | None = None) -> Console:
    console = Console(file=file, force_jupyter=False, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def print_table(console: Console, view: pd.DataFrame, title: str | None = None) -> None:
    if title:
        console.print(f"\n{title}", style="bold")
    table = Table(
        box=None, pad_edge=False, header_style="dim", padding=(0, 1), collapse_padding=False
    )
    for name in view:
        numeric = all(str(value)[:1].isdigit() or value in ("", "max") for value in view[name])
        table.add_column(str(name), justify="right" if numeric else "left", overflow="fold")
    for row in view.itertuples(index=False):
        table.add_row(*map(str, row))
    if console.measure(table, options=console.options.update(width=10_000)).maximum > console.width:
        table.collapse_padding = True
    console.print(table)
