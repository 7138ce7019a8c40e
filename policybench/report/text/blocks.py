"""The pieces of a screen, and how the terminal draws them. Nothing is read as markup."""

import io
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any, Literal

import pandas as pd
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from policybench.model.values import printable
from policybench.report.chart import Chart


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
    chart: Chart | None = None
    """Drawn only on a page."""
    inside: Sequence["Block"] = ()
    """What it opens to on a page. A terminal prints that under it."""
    share: float | None = None
    """Drawn as a bar on a page."""
    drop_priority: int = 0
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
_LONGEST_WHOLE_WORD = 24
_WORD = re.compile(r"""(?:\$'(?:\\.|[^'])*'|'[^']*'|"[^"]*"|\S)+""")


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
        if block.style == "code":
            console.print(_continued(text, console.width), soft_wrap=True)
        elif block.table is not None:
            console.print(_wrapped(f"\n{text}" if number else text, console.width), style="bold")
            _print_table(console, block.table.map(lambda value: printable(str(value))))
        elif not block.chart:
            console.print(_wrapped(text, console.width), style=_STYLES.get(block.style))


def _wrapped(text: str, width: int) -> str:
    return "\n".join(
        textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False)
        for line in text.split("\n")
    )


def _continued(code: str, width: int) -> str:
    """A command of ours, broken between its words as a shell allows. Other code is as it was."""
    if code.startswith("# "):
        comment, newline, rest = code.partition("\n")
        return comment + newline + _continued(rest, width)
    if len(code) <= width or "\n" in code or not re.match("(python -m )?policybench ", code):
        return code
    lines = [""]
    for word in _WORD.findall(code):
        if lines[-1] and len(lines[-1]) + len(word) + len("  \\") > width:
            lines.append(" ")
        lines[-1] += f" {word}" if lines[-1] else word
    return " \\\n".join(lines)


def on_one_screen(blocks: Iterable[Block]) -> list[Block]:
    """Without as many blocks as it takes to fit a terminal of 80 columns."""
    kept = list(blocks)
    ending = list[Block]()
    while rank := max(block.drop_priority for block in kept):
        if len(as_text([*kept, *ending], _NARROWEST).splitlines()) <= _MOST_LINES:
            break
        kept = [
            own for each in kept for own in (each.instead if each.drop_priority == rank else [each])
        ]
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


def _print_table(console: Console, view: pd.DataFrame) -> None:
    """However narrow the terminal is, no figure is broken or left out."""
    view = view.rename(columns=printable)
    if _needs_wrapping(view, console.width) and len(view) > 1:
        is_constant = view.nunique() == 1
        if is_constant.any() and not is_constant.all():
            console.print(_as_record(view.iloc[0][is_constant], console.width, "In every row, "))
            view = view.loc[:, ~is_constant]
    if sum(_narrowest_widths(view)) + view.shape[1] <= console.width:
        return console.print(_table(view, console.width))
    for _, row in view.iterrows():
        console.print(_as_record(row, console.width))


def _as_record(row: pd.Series, width: int, lead: str = "") -> str:
    pairs = [f"{name}: {value}" for name, value in row.items() if value]
    return _wrapped(lead + "; ".join(pairs), width) if pairs else ""


def _needs_wrapping(view: pd.DataFrame, width: int) -> bool:
    return sum(max(map(cell_len, [name, *view[name]])) + 2 for name in view) - 2 > width


def _narrowest_widths(view: pd.DataFrame) -> list[int]:
    """Of each column, if it is broken between words. Only a long name is broken within one."""
    words = (" ".join([name, *view[name].unique()]).split() for name in view)
    return [
        min(max(map(cell_len, column_words), default=1), _LONGEST_WHOLE_WORD)
        for column_words in words
    ]


def _table(view: pd.DataFrame, width: int) -> Table:
    is_tight = _needs_wrapping(view, width)
    table = Table(box=None, pad_edge=False, header_style="dim", collapse_padding=is_tight)
    widths = _narrowest_widths(view)
    spare = width - sum(widths) - len(widths)
    wanted = [max(map(cell_len, view[name]), default=0) for name in view]
    for at in sorted(range(len(widths)), key=lambda at: wanted[at] - widths[at]):
        added = min(max(wanted[at] - widths[at], 0), spare)
        widths[at] = widths[at] + added
        spare = spare - added
    for name, is_numeric, column_width in zip(view, numeric_columns(view), widths, strict=True):
        justify: Literal["left", "right"] = "right" if is_numeric else "left"
        table.add_column(
            name, justify=justify, overflow="fold", width=column_width if is_tight else None
        )
    for row in view.itertuples(index=False):
        table.add_row(*row)
    return table
