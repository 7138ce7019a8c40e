"""The pieces of a screen, and how the terminal draws them. Nothing is read as markup."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Literal

import pandas as pd
from rich.console import Console
from rich.table import Table

from policybench.model.values import printable
from policybench.report.text.band_chart import BandChart


@dataclass(frozen=True, eq=False)
class Block:
    """A line of text, or with `table` a titled table of text. A block with neither is a gap."""

    text: str = ""
    style: Literal["plain", "strong", "warning", "error", "code"] = "plain"
    table: pd.DataFrame | None = None
    cells: Sequence[Any] = ()
    """For each row of the table, the number of the cell that it is about."""
    forms: Mapping[str, str] | None = None
    """For a block of code, the code for each API, by the API's name."""
    chart: BandChart | None = None
    inside: Sequence["Block"] = ()
    """What it opens to on a page. A terminal prints that under it."""
    share: float | None = None
    """Drawn as a bar on a page."""


def numeric_columns(view: pd.DataFrame) -> list[bool]:
    """For each column, whether it holds numbers and so is set flush right."""
    return [
        all(str(value)[:1].isdigit() or value in ("", "max", "none") for value in column)
        for _, column in view.items()
    ]


_STYLES = {"strong": "bold", "warning": "yellow", "error": "red"}
_UNLIMITED, _WIDEST_CHART = 10_000, 80


def print_blocks(blocks: Iterable[Block], file: IO[str] | None = None) -> None:
    console = Console(file=file, force_jupyter=False, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNLIMITED
    for number, block in enumerate(_unfolded(blocks)):
        text = printable(block.text)
        if block.chart:
            width, is_ascii = min(console.width, _WIDEST_CHART), console.options.ascii_only
            console.print(*block.chart.as_text(width, is_ascii), sep="\n", soft_wrap=True)
        elif block.table is None:
            console.print(text, style=_STYLES.get(block.style), soft_wrap=True)
        else:
            console.print(f"\n{text}" if number else text, style="bold", soft_wrap=True)
            console.print(_table(console, block.table))


def _unfolded(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        yield from _unfolded(block.inside)


def as_text(blocks: Iterable[Block]) -> str:
    text = io.StringIO()
    print_blocks(blocks, text)
    return text.getvalue().rstrip()


def _table(console: Console, view: pd.DataFrame) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", padding=(0, 1))
    for name, numeric in zip(view, numeric_columns(view), strict=True):
        table.add_column(printable(name), justify="right" if numeric else "left", overflow="fold")
    for row in view.itertuples(index=False):
        table.add_row(*map(printable, row))
    wanted = console.measure(table, options=console.options.update(width=_UNLIMITED)).maximum
    table.collapse_padding = wanted > console.width
    return table
