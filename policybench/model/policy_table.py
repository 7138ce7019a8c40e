"""A policy table: which launches to change, on which GPU model. docs/watch.md has its format."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.launches import LaunchKey
from policybench.model.policies import POLICIES
from policybench.model.rule import Rule, Span, disagreeing
from policybench.model.specfile import read_toml
from policybench.model.toml_text import toml_line
from policybench.model.values import Shape

VERSION = 2
_MAX_BYTES = 16 * 2**20
_LARGEST = 2**32 - 1
_REQUIRED = ("gpu", "kernel", "grid", "block", "cluster", "shared_bytes", "policy")
_HEADER = f"""\
# Cluster scheduling policies, for: policybench apply THIS_FILE -- COMMAND
# A launch is changed only if all its fields match. The grid is in blocks; shared_bytes is dynamic.
# Those two take ranges such as "252-288", and * in kernel stands for any text.
version = {VERSION}
"""


def table_text(rules: Iterable[Rule], note: str = "") -> str:
    """The plain form, which the C library reads: each key once, with its value on the same line."""
    parts = [f"# {note}\n{_HEADER}" if note else _HEADER]
    for rule in rules:
        launch = rule.launch
        remark = "".join(filter(str.isprintable, rule.remark))
        fields = {
            "gpu": rule.gpu,
            "kernel": launch.symbol,
            "grid": [*map(_entry, rule.spans[:3])],
            "block": launch.block,
            "cluster": launch.cluster,
            "shared_bytes": _entry(rule.spans[3]),
            "policy": rule.policy,
            **({"independent_blocks": True} if rule.independent_blocks else {}),
        }
        heading = f"[[launch]]  # {remark}" if remark else "[[launch]]"
        parts.append("\n".join([heading, *map(toml_line, fields, fields.values()), ""]))
    return "\n".join(parts)


def _entry(span: Span) -> int | str:
    first, last = span
    return first if first == last else f"{first}-{last}"


def is_plain(path: Path) -> bool:
    """Whether a sound table's file differs from the plain form in comments and spacing alone."""

    def words(text: str) -> list[list[str]]:
        lines = (line.partition("#")[0].split() for line in text.split("\n"))
        return [line for line in lines if line]

    given = words(path.read_text("utf-8-sig", "replace"))
    plain = words(table_text(read_table(path)))
    return given in (plain, [["version", "=", "1"], *plain[1:]])


def read_table(path: Path) -> list[Rule]:
    given = read_toml(path, "policy table", _MAX_BYTES, "Split it.")
    try:
        return _rules(given)
    except UsageError as error:
        raise UsageError(f"{path} is not a sound policy table. {error}") from None


def _rules(given: Mapping[str, Any]) -> list[Rule]:
    version = next((value for key, value in given.items() if key.lower() == "version"), None)
    if isinstance(version, int) and version > VERSION:
        raise UsageError(f"It has version {version}, and this release reads {VERSION}. Upgrade.")
    if version not in (1, VERSION):
        raise UsageError(f"It must begin with: version = {VERSION}")
    rows = values.table("key", given, ("version", "launch")).get("launch", [])
    if not isinstance(rows, list) or not all(isinstance(row, Mapping) for row in rows):
        raise values.rejected("launch", rows, "a [[launch]] heading for each")
    rules = [_rule(f"launch {number}", row) for number, row in enumerate(rows, 1)]
    pair = disagreeing(rules)
    if pair:
        first, second = (f"launch {at + 1} ({rules[at]})" for at in pair)
        raise UsageError(f"{first} and {second} overlap, and disagree. Narrow one, or delete it.")
    return rules


def _rule(name: str, given: Mapping[str, Any]) -> Rule:
    row = values.table(name, given, (*_REQUIRED, "independent_blocks"))
    missing = [key for key in _REQUIRED if key not in row]
    if missing:
        raise UsageError(f"{name} has no {missing[0]}. Add it.")
    for key in ("gpu", "kernel"):
        text = row[key]
        if not isinstance(text, str) or not text.isprintable() or set(text) & {*'"\\'}:
            raise values.rejected(f"{name}, {key}", text, "the name, as plain text")
    block, cluster = (_shape(f"{name}, {key}", row[key]) for key in ("block", "cluster"))
    x, y, z = (_span(f"{name}, grid", side, 1) for side in _sides(f"{name}, grid", row["grid"]))
    shared_bytes = _span(f"{name}, shared_bytes", row["shared_bytes"], 0)
    first, last = (
        LaunchKey(row["kernel"], (x[end], y[end], z[end]), block, cluster, shared_bytes[end])
        for end in (0, 1)
    )
    return Rule(
        row["gpu"],
        first,
        values.choice(f"{name}, policy", row["policy"], POLICIES),
        values.flag(f"{name}, independent_blocks", row.get("independent_blocks", False)),
        last=None if last == first else last,
    )


def _sides(key: str, given: object) -> list[object]:
    listed = given if isinstance(given, list) else [given]
    if not 1 <= len(listed) <= 3:
        raise values.rejected(key, given, "one to three sizes")
    return [*listed, 1, 1][:3]


def _shape(key: str, given: object) -> Shape:
    x, y, z = (values.integer(key, side, 1, _LARGEST) for side in _sides(key, given))
    return x, y, z


def _span(key: str, given: object, least: int) -> Span:
    ends = (
        re.fullmatch(r"\s*(\w+)\s*[-\u2013]\s*(\w+)\s*", given) if isinstance(given, str) else None
    )
    first, last = (
        values.integer(key, end, least, _LARGEST)
        for end in (ends.groups() if ends else [given] * 2)
    )
    if first > last:
        raise UsageError(f'{key}: the range "{given}" runs backward. Write "{last}-{first}".')
    return first, last
