"""Read a program's own figure from its output: a whole number, or an error."""

import os
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import IO

from policybench.errors import UsageError
from policybench.model import values

_NUMBER = re.compile(
    r"\+?(\d{1,3}(,\d{3})+(\.\d*)?|\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.IGNORECASE
)
_ESCAPE_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\)|\(.)")
_SEPARATOR = r"[,'_\xa0\u2009\u202f]"
# What shows that a number goes on beyond the part that was matched.
_BEGUN_EARLIER = re.compile(r"(\d|(?<!\.)\.|\d\.?[eE][+-]?|(?<![\w-])-)\Z")
_LARGER_UNIT = re.compile(r"(?<![\w.])\d[\d:]*(:|h|m|min)\Z")  # as in 1:02.5 or 1m2.5s
_GOES_ON = re.compile(r"\d|\.\d|[eE][+-]?\d")
# Figures that a pattern for plain numbers would pass over.
_ODD_FIGURE = re.compile(
    rf"(?<![\w.])(?:[-+]?(?:nan|inf(?:inity)?|n/a|none|null)(?=[mun]?s\b|\b)"
    rf"|-?[\d.]+(?:e[+-]?\d+|(?:{_SEPARATOR}\d[\d.]*)+)|-[\d.]+)",
    re.IGNORECASE,
)
_CHUNK_BYTES, _OVERLAP_BYTES = 2**20, 2**14
_LAST_LINES = 5


def parse_metric(given: object) -> re.Pattern[str]:
    try:
        pattern = re.compile(given, re.MULTILINE) if isinstance(given, str) and given else None
    except re.error as error:
        raise UsageError(f"metric: {given!r} is not a regular expression: {error}.") from None
    if pattern is None or pattern.groups > 1:
        allowed = "a regular expression with one group around the number, such as '([0-9.]+) ms'"
        raise values.rejected("metric", given, allowed)
    return pattern


def last_figure(metric: re.Pattern[str], output: IO[bytes]) -> Decimal | None:
    """None if the metric matches nowhere."""
    for text in _chunks_from_the_end(output):
        matches = list(metric.finditer(text))
        _require_no_later_figure(metric, text, matches[-1].end() if matches else 0)
        if matches:
            return _whole_number(matches[-1])
    return None


def last_lines(output: IO[bytes]) -> list[str]:
    return next(_chunks_from_the_end(output), "").strip().splitlines()[-_LAST_LINES:]


def _chunks_from_the_end(output: IO[bytes]) -> Iterator[str]:
    """They overlap, and are cut between lines wherever the lines are short enough."""
    end = output.seek(0, os.SEEK_END)
    while end:
        start = output.seek(max(0, end - _CHUNK_BYTES))
        chunk = output.read(end - start)
        first = chunk.find(b"\n", 0, _OVERLAP_BYTES) + 1 if start else 0
        text = chunk[first:].decode("utf-8", "replace")
        yield _ESCAPE_CODE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
        shared = chunk.find(b"\n", 2 * _OVERLAP_BYTES, 3 * _OVERLAP_BYTES) + 1 or 2 * _OVERLAP_BYTES
        end = start and start + shared


def _require_no_later_figure(metric: re.Pattern[str], text: str, after: int) -> None:
    """A last figure such as nan must not leave an earlier one to stand for it."""
    for odd in _ODD_FIGURE.finditer(text, after):
        before = text[max(after, odd.start() - _OVERLAP_BYTES // 16) : odd.start()]
        rest = text[odd.end() : odd.end() + _OVERLAP_BYTES // 16]
        for plain in ("1", "1.0"):
            matches = metric.finditer(before + plain + rest)
            if any(each.start(metric.groups) == len(before) for each in matches):
                raise _not_a_number(odd[0])


def _whole_number(match: re.Match[str]) -> Decimal:
    text, pattern = match.string, match.re.pattern
    found = match[match.re.groups] or ""
    word = found.strip()
    start = match.start(match.re.groups) + len(found) - len(found.lstrip())
    before = text[max(0, start - 30) : start]
    after = text[start + len(word) :][:30]
    # A comma that the pattern spells out beside its group is no part of a number.
    signs_of_a_cut = [
        _BEGUN_EARLIER.search(before),
        _GOES_ON.match(after),
        ",(" not in pattern and re.search(rf"\d{_SEPARATOR}\Z", before),
        ")," not in pattern and re.match(rf"{_SEPARATOR}\d", after),
        _LARGER_UNIT.search(before) and not re.search(r"[:hm](\\s| )?[*?]?\(", pattern),
        re.search(r"\d \Z", before) and re.match(r"0\d\d", word),
    ]
    if word and any(signs_of_a_cut):
        whole = re.findall(r"\S*\Z", before)[0] + word + re.findall(r"\A\S*", after)[0]
        raise UsageError(
            f"--metric found {word[:60]!r}, which is only a part of {whole[:60]!r}. Have its "
            "group take in the whole number, as ([0-9.,e+]+) does, or spell out what is beside it."
        )
    word = word.removesuffix(",")
    if word.count(".") > 1:  # the end of a sentence
        word = word.removesuffix(".")
    if not _NUMBER.fullmatch(word) or re.match(r"0\d*,", word):
        raise _not_a_number(word)
    number = Decimal(word.replace(",", ""))
    if not number:
        raise _not_a_number(word)
    return number


def _not_a_number(word: str) -> UsageError:
    return UsageError(
        f"The last figure is {word[:60]!r}, which is not a number above 0 that --metric can read. "
        "Put its one group around just the number, which needs a decimal point and not a comma."
    )
