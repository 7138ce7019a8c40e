"""A spec's `sizes`: the problem sizes that occur, from a list of tables, a CSV or a DataFrame."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.specfile import read_text

WEIGHT = "weight"
MAX_SIZES = 20_000
_MAX_BYTES = 8 * 2**20
_NAME = re.compile(r"[^\W\d][\w -]*")
_GROUPED = re.compile(r"\d{1,3}([,\s'])\d{3}(\1\d{3})*")


def size_rows(given: Any, folder: Path) -> list[dict[str, Any]]:
    """A row for each size. A path is relative to `folder`."""
    if isinstance(given, str | Path):
        rows = _read_csv(folder / values.path(given))
    elif hasattr(given, "columns"):
        rows = given.dropna(how="all").astype(object).where(given.notna(), None).to_dict("records")
    elif isinstance(given, list | tuple) and all(isinstance(row, Mapping) for row in given):
        rows = list(given)
    else:
        raise values.rejected("sizes", given, "a list of tables, a CSV's path or a DataFrame")
    if not 0 < len(rows) <= MAX_SIZES:
        raise UsageError(f"sizes: there are {len(rows):,}. Give from 1 to {MAX_SIZES:,}.")
    return [_checked(row, number, rows[0]) for number, row in enumerate(rows, 1)]


def _checked(row: Mapping[Any, Any], number: int, first: Mapping[Any, Any]) -> dict[str, Any]:
    named = {_parameter_name(name): values.plain(value) for name, value in row.items()}
    if len(named) < len(row):
        raise UsageError("sizes: two columns have one name. Keep one.")
    for name in dict.fromkeys([*map(_parameter_name, first), *named]):
        is_missing = named.get(name) is None or name not in map(_parameter_name, first)
        if is_missing and name != WEIGHT:
            lacking = number if named.get(name) is None else 1
            raise UsageError(f"sizes: size {lacking} has no value for {name}. Add one.")
    weight = named.pop(WEIGHT, None)
    if not named:
        raise UsageError("sizes: a size needs a parameter, such as batch = 32.")
    # A DataFrame holds whole numbers as floats beside an empty value, and so does a spreadsheet.
    named = {n: int(v) if isinstance(v, float) and v.is_integer() else v for n, v in named.items()}
    if weight is not None:
        named[WEIGHT] = values.number(f"sizes: the weight of size {number}", weight, 0, 1e300)
    return named


def _parameter_name(heading: object) -> str:
    name = re.sub(r"[ -]+", "_", str(heading).strip())
    if not name.isidentifier():
        raise values.rejected("sizes", heading, "a parameter's name as each column's heading")
    return WEIGHT if name.lower() == WEIGHT else name


def _read_csv(path: Path) -> list[dict[str, Any]]:
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"sizes: cannot read {path}: {error.strerror}. Paths are relative to the spec."
        ) from None
    if len(raw) > _MAX_BYTES or raw.startswith(b"PK"):
        raise UsageError(f"sizes: {path} is not a CSV file of up to 8 MiB. Save it as one.")
    text = read_text(raw)
    last_lines = text.strip().splitlines()[-2:]
    in_each = (each for each in "\t;" if all(each in line for line in last_lines if line.strip()))
    separator = next(in_each, ",")
    try:
        lines = _without_blanks(csv.reader(io.StringIO(text), delimiter=separator))
    except csv.Error as error:
        raise UsageError(f"sizes: {path} is not CSV: {error}.") from None
    headers = [at for at, line in enumerate(lines) if _is_header(line, lines[at + 1 :][:1])]
    if not headers:
        raise UsageError(f"sizes: {path} needs a name above every column, and sizes below.")
    header, *body = lines[headers[0] :]
    rows = []
    for line in body:
        if any(place not in header for place in line):
            row = separator.join(line.values())
            raise UsageError(f"sizes: in {path}, the row {row!r} has a value with no heading.")
        rows.append({name: _value(line.get(at), separator) for at, name in header.items()})
    if len(set(header.values())) < len(header):
        raise UsageError(f"sizes: two columns of {path} have one name. Keep one.")
    return rows


def _without_blanks(lines: Iterable[list[str]]) -> list[dict[int, str]]:
    """Each line that holds anything, as its texts by column."""
    stripped = (
        {at: text.strip() for at, text in enumerate(line) if text.strip()} for line in lines
    )
    return [line for line in stripped if line]


def _is_header(line: dict[int, str], below: list[dict[int, str]]) -> bool:
    """A title has fewer cells than the line below it, or stands above a single name."""
    if not below or not all(map(_NAME.fullmatch, line.values())):
        return False
    is_above_a_name = len(line) == 1 and all(map(_NAME.fullmatch, below[0].values()))
    return len(line) >= len(below[0]) and not is_above_a_name


def _value(text: str | None, separator: str) -> Any:
    if text is None:
        return None
    if separator == ";" and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise UsageError(
            f"sizes: {text} could be a whole number or a fraction. "
            "Save the file without thousands separators, and with a point and commas."
        )
    if re.fullmatch(r"\d[.,]\d+E\+\d+", text):
        raise UsageError(f"sizes: {text} may have been rounded. Save it with all its digits.")
    if _GROUPED.fullmatch(text) and not text.startswith("0"):
        return int(re.sub(r"\D", "", text))
    if re.fullmatch(r"\d+([.,]\d+)?%?", text) and not re.match(r"0\d", text):
        number = text.rstrip("%").replace(",", ".")
        return float(number) if "." in number else int(number)
    return text
