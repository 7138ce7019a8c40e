"""The pieces of a screen. The terminal and a notebook each draw them in their own way."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd


@dataclass(frozen=True, eq=False)
class Block:
    """A line of text, or with `table` a titled table of text. A block with neither is a gap."""

    text: str = ""
    style: Literal["plain", "strong", "warning", "error", "code"] = "plain"
    table: pd.DataFrame | None = None


def numeric_columns(view: pd.DataFrame) -> list[bool]:
    """For each column, whether it holds numbers and so is set flush right."""
    return [
        all(str(value)[:1].isdigit() or value in ("", "max") for value in column)
        for _, column in view.items()
    ]
