"""Tables whose entries lead to a cell's detail."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from policybench.analysis.results import Results


@dataclass(frozen=True)
class Link:
    text: str
    cell: str
    style: str = ""

    def __str__(self) -> str:
        return self.text


class CellNames:
    """Names cells for links. A name holds the run's id, so it is the same in every report."""

    def __init__(self, parts: Sequence[Results]) -> None:
        ids = [part.meta.id[:8] for part in parts]
        self._runs = {
            part.gpu: run_id + "x" * ids[:at].count(run_id)  # a copy of a run has the same id
            for at, (part, run_id) in enumerate(zip(parts, ids, strict=True))
        }

    def __call__(self, gpu: str, cell: Any) -> str:
        return f"{self._runs[gpu]}-{int(cell)}"

    def link(self, text: str, row: Any) -> Link:
        return Link(text, self(row["gpu"], row["cell"]), row["verdict"])

    def linked(self, view: pd.DataFrame, gpu: str, cells: Sequence[Any]) -> pd.DataFrame:
        """The view, with a first column of links that open each row's cell."""
        links = ["" if pd.isna(cell) else Link(str(int(cell)), self(gpu, cell)) for cell in cells]
        return pd.concat([pd.Series(links, view.index, object, "cell"), view], axis=1)
