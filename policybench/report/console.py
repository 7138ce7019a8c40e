"""Draw blocks in the terminal. Nothing that passes through here is read as markup."""

import io
from collections.abc import Iterable
from typing import IO

import pandas as pd
from rich.console import Console
from rich.table import Table

from policybench.report.blocks import Block, numeric_columns

_STYLES = {"strong": "bold", "warning": "yellow", "error": "red"}
_UNLIMITED = 10_000


def print_blocks(blocks: Iterable[Block], file: IO[str] | None = None) -> None:
    console = Console(file=file, force_jupyter=False, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNLIMITED
    for number, block in enumerate(blocks):
        if block.table is None:
            console.print(block.text, style=_STYLES.get(block.style), soft_wrap=True)
        else:
            console.print(f"\n{block.text}" if number else block.text, style="bold", soft_wrap=True)
            console.print(_table(console, block.table))


def as_text(blocks: Iterable[Block]) -> str:
    text = io.StringIO()
    print_blocks(blocks, text)
    return text.getvalue().rstrip()


def _table(console: Console, view: pd.DataFrame) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", padding=(0, 1))
    for name, numeric in zip(view, numeric_columns(view), strict=True):
        table.add_column(str(name), justify="right" if numeric else "left", overflow="fold")
    for row in view.itertuples(index=False):
        table.add_row(*map(str, row))
    wanted = console.measure(table, options=console.options.update(width=_UNLIMITED)).maximum
    table.collapse_padding = wanted > console.width
    return table
