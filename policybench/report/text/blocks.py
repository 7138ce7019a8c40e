"""The pieces of a screen, and how the terminal draws them. Nothing is read as markup."""

import io
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Literal

import pandas as pd
from rich.console import Console
from rich.table import Table

from policybench.model.values import printable
from policybench.report.text.band_chart import BandChart
from policybench.report.text.dot_chart import DotChart


@dataclass(frozen=True, eq=False)
class Block:
    """A line of text, or with `table` a titled table of text. A block with neither is a gap."""

    text: str = ""
    style: Literal["plain", "strong", "warning", "error", "code", "name"] = "plain"
    """A name is shown as code, but may be broken anywhere."""
    table: pd.DataFrame | None = None
    cells: Sequence[Any] = ()
    """For each row of the table, the number of the cell that it is about."""
    forms: Mapping[str, str] | None = None
    """For a block of code, the code for each API, by the API's name."""
    chart: BandChart | DotChart | None = None
    inside: Sequence["Block"] = ()
    """What it opens to on a page. A terminal prints that under it."""
    share: float | None = None
    """Drawn as a bar on a page."""
    spare: int = 0
    """If a screen is too long, the blocks with the highest number give way first. 0 never does."""
    instead: Sequence["Block"] = ()
    """What then takes its place."""


def numeric_columns(view: pd.DataFrame) -> list[bool]:
    """For each column, whether it holds numbers and so is set flush right."""
    return [
        all(str(value)[:1].isdigit() or value in ("", "max", "none") for value in column)
        for _, column in view.items()
    ]


_STYLES = {"strong": "bold", "warning": "yellow", "error": "red"}
_UNLIMITED, _NARROWEST, _MOST_LINES = 10_000, 80, 30
_SHORT_WORD = len("LOAD_BALANCING")
_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def print_blocks(
    blocks: Iterable[Block], file: IO[str] | None = None, width: int | None = None
) -> None:
    """It fits the terminal, or in a pipe `COLUMNS`. With neither, no line is broken."""
    console = Console(file=file, force_jupyter=False, markup=False, highlight=False, emoji=False)
    if width or not (console.is_terminal or os.environ.get("COLUMNS", "").isdecimal()):
        console.width = width or _UNLIMITED
    console.width = max(console.width, 20)
    for number, block in enumerate(_unfolded(blocks)):
        text = printable(block.text)
        if isinstance(block.chart, BandChart):
            columns, is_ascii = min(console.width, _NARROWEST), console.options.ascii_only
            console.print(*block.chart.as_text(columns, is_ascii), sep="\n", soft_wrap=True)
        elif block.style == "code":
            console.print(_continued(text, console.width), soft_wrap=True)
        elif block.table is not None:
            console.print(_wrapped(f"\n{text}" if number else text, console.width), style="bold")
            console.print(_table(console, block.table))
        elif not block.chart:
            console.print(_wrapped(text, console.width), style=_STYLES.get(block.style))


def _wrapped(text: str, width: int) -> str:
    return "\n".join(
        textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False)
        for line in text.split("\n")
    )


def _continued(code: str, width: int) -> str:
    """A command of ours, broken between its words as a shell allows. Other code is as it was."""
    if len(code) <= width or "\n" in code or not re.match("(python -m )?policybench ", code):
        return code
    lines = [""]
    for word in _WORD.findall(code):
        if lines[-1] and len(lines[-1]) + len(word) + len("  \\") > width:
            lines.append(" ")
        lines[-1] += f" {word}" if lines[-1] else word
    return " \\\n".join(lines)


def on_one_screen(blocks: Iterable[Block]) -> list[Block]:
    """Without as many of the spare blocks as it takes to fit a terminal of 80 columns."""
    kept, ending = list(blocks), list[Block]()
    while rank := max(block.spare for block in kept):
        if len(as_text([*kept, *ending], _NARROWEST).splitlines()) <= _MOST_LINES:
            break
        kept = [own for each in kept for own in (each.instead if each.spare == rank else [each])]
        ending = [Block("`policybench show --all` has more.")]
    if not ending:
        return kept
    # The commands stay last, where they are easiest to copy.
    commands = 2 * (kept[-1].style == "code") + (kept[-2].style == "code")
    return [*kept[: len(kept) - commands], *ending, *kept[len(kept) - commands :]]


def _unfolded(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        yield from _unfolded(block.inside)


def as_text(blocks: Iterable[Block], width: int | None = None) -> str:
    text = io.StringIO()
    print_blocks(blocks, text, width)
    return text.getvalue().rstrip()


def _table(console: Console, view: pd.DataFrame) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", padding=(0, 1))
    for name, numeric in zip(view, numeric_columns(view), strict=True):
        table.add_column(printable(name), justify="right" if numeric else "left", overflow="fold")
    for row in view.itertuples(index=False):
        table.add_row(*map(printable, row))
    wanted = console.measure(table, options=console.options.update(width=_UNLIMITED)).maximum
    table.collapse_padding = wanted > console.width
    if table.collapse_padding:
        # Narrow the headings and the phrases first, so that short words stay whole.
        for column, (name, values) in zip(table.columns, view.items(), strict=True):
            texts = [*str(name).split(), *map(str, values)]
            if (longest := max(map(len, texts), default=0)) <= _SHORT_WORD:
                column.width = longest
        if sum((column.width or _SHORT_WORD) + 1 for column in table.columns) > console.width:
            for column in table.columns:
                column.width = None
    return table
