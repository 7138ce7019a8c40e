"""Follow a function's series when its launcher has changed the launch."""

import pandas as pd

from policybench.analysis.samples import cell_columns
from policybench.model.axes import CHOICES, CONDITIONS
from policybench.model.settings_text import NODE, parse_settings, without_node
from policybench.report.labels import phrase


def changed_launches(
    base: pd.DataFrame, new: pd.DataFrame, is_paired: bool
) -> list[tuple[pd.Series, pd.Series]]:
    """Pairs of a cell that only `base` has, and the one that took its place in `new`.

    A function's cell is named for a launch that the function chose. Its time is the whole
    function's, so it can be compared whatever the launch has become. So can any paired cell.
    """
    columns = [name for name in cell_columns(base) if name in new]
    if "params" not in columns:
        return []
    old, now = (side[columns].drop_duplicates() for side in (base, new))
    if not is_paired:
        old, now = _cells_of_functions(old), _cells_of_functions(now)
    both = pd.concat([old.assign(is_new=False), now.assign(is_new=True)], ignore_index=True)
    lone = both[~both.duplicated(columns, keep=False)]
    problem = lone.filter(["gpu", "kernel", *CONDITIONS]).assign(
        params=lone["params"].map(without_node)
    )
    pairs: list[tuple[pd.Series, pd.Series]] = []
    for _, rows in lone.groupby([problem[name] for name in problem], dropna=False):
        rows = rows.sort_values("params")
        sides = (rows.loc[rows["is_new"] == is_new, columns] for is_new in (False, True))
        pairs += zip(*([row for _, row in side.iterrows()] for side in sides), strict=False)
    return pairs


def is_cell(rows: pd.DataFrame, cell: pd.Series) -> pd.Series:
    tests = [
        rows[name].isna() if pd.isna(value) else (rows[name] == value).fillna(False)
        for name, value in cell.items()
    ]
    return pd.concat(tests, axis=1).all(axis=1).astype(bool)


def change_text(old: pd.Series, new: pd.Series) -> str:
    changed = [name for name in CHOICES if name in old and str(old[name]) != str(new[name])]
    if not changed:
        return "its kernel has changed"
    return f"its launch went from {phrase(old, changed)} to {phrase(new, changed)}"


def _cells_of_functions(cells: pd.DataFrame) -> pd.DataFrame:
    has_node = cells["params"].map(lambda text: NODE in parse_settings(str(text))).astype(bool)
    is_watched = cells["l2"] == "" if "l2" in cells else False  # each shape has its own time there
    return cells[has_node & ~pd.Series(is_watched, cells.index)]
