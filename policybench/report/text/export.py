"""Tables as CSV, JSON and Markdown. Text stays text in each."""

import re
from typing import Any

import pandas as pd

from policybench.analysis.parameters import column_of, parameter_names
from policybench.model.values import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(frame: pd.DataFrame) -> str:
    def escaped(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return (
            f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
        )

    text = frame.select_dtypes(exclude=["number", "bool"])
    safe = frame.assign(**{name: text[name].map(escaped) for name in text})
    parameters = [column_of(name) for name in parameter_names(frame)]  # they are not rounded
    safe = safe.astype({name: object for name in parameters if name in safe})
    return safe.to_csv(index=False, float_format="%.6g", lineterminator="\n")


def to_json(frame: pd.DataFrame) -> str:
    return frame.to_json(orient="records", indent=2, date_format="iso", double_precision=15) + "\n"


def to_markdown(frame: pd.DataFrame) -> str:
    rows = [frame.columns, *frame.astype(object).itertuples(index=False)]
    lines = ["| " + " | ".join(map(markdown_text, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(frame.columns), *lines[1:]]) + "\n"


def markdown_text(value: Any) -> str:
    if pd.isna(value):
        return ""
    text = f"{value:.4g}" if isinstance(value, float) else printable(" ".join(str(value).split()))
    # An underscore inside a word is not emphasis, and policy names are full of them.
    text = re.sub(r"[\\`*\[\]<>|&~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return text.replace("@", "@&#8203;")  # GitHub would notify whoever has that name


EXPORTERS = {"csv": to_csv, "json": to_json, "markdown": to_markdown}
