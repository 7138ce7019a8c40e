"""What a run of two versions knows beside its samples: the series that were not timed, and why."""

import pandas as pd

from policybench.model.axes import COLUMN_TYPES
from policybench.tracking.sides import Side
from policybench.tracking.versions.judge import PairedResults
from policybench.tracking.versions.kind import IDENTICAL


def with_untimed_series(table: pd.DataFrame, new: Side, keys: list[str]) -> pd.DataFrame:
    """Each timed series also gets a note of what else has changed."""
    untimed = new.troubled.assign(note=new.troubled["reason"])
    parts = [
        untimed[untimed["cause"] == IDENTICAL].assign(status="unchanged", fails=False),
        untimed[untimed["state"] == "incomplete"].assign(status="unclear", fails=True),
    ]
    notes = []
    for run in (run for run in new.runs if isinstance(run, PairedResults)):
        cells = run.tables.cells.assign(gpu=run.meta.gpu.name)
        notes.append(cells.assign(changed=cells["cell"].map(run.changes_by_cell)))
        if run.meta.pairing.missing:
            gone = pd.DataFrame(run.meta.pairing.missing).astype(COLUMN_TYPES)
            gone = gone.merge(pd.DataFrame({"policy": run.meta.method.policy}), how="cross")
            parts.append(gone.assign(gpu=run.meta.gpu.name, status="missing", note="", fails=False))

    cell = keys[:-1]
    changed = table[cell].merge(pd.concat(notes)[[*cell, "changed"]], "left", cell)["changed"]
    both = zip(table["note"], changed.astype(object).fillna(""), strict=True)
    table = table.assign(
        note=pd.Series(["; ".join(filter(None, each)) for each in both], dtype=str)
    )
    added = [part[[*keys, "status", "note", "fails"]] for part in parts if len(part)]
    return pd.concat([table, *added]).drop_duplicates(keys).reset_index(drop=True)
