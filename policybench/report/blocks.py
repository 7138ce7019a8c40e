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
