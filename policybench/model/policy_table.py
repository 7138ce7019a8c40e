"""A policy table: which launches to change, on which GPU model. docs/watch.md has its format."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.launches import LaunchKey
from policybench.model.policies import POLICIES
from policybench.model.specfile import read_toml
from policybench.model.toml_text import toml_line
from policybench.model.values import Shape

VERSION = 1
_MAX_BYTES = 16 * 2**20
_REQUIRED = ("gpu", "kernel", "grid", "block", "cluster", "shared_bytes", "policy")
_HEADER = f"""\
# Cluster scheduling policies, for: policybench apply THIS_FILE -- COMMAND
# A launch is changed only if all its fields match. The grid is in blocks; shared_bytes is dynamic.
version = {VERSION}
"""


@dataclass(frozen=True)
class Rule:
    gpu: str
    launch: LaunchKey
    policy: str
    independent_blocks: bool = False
    remark: str = field(default="", compare=False)


def table_text(rules: Iterable[Rule], note: str = "") -> str:
    """The plain form, which the C library reads: each key once, with its value on the same line."""
    parts = [f"# {note}\n{_HEADER}" if note else _HEADER]
    for rule in rules:
        launch, remark = rule.launch, "".join(filter(str.isprintable, rule.remark))
        fields = {
            "gpu": rule.gpu,
            "kernel": launch.symbol,
            "grid": launch.grid,
            "block": launch.block,
            "cluster": launch.cluster,
            "shared_bytes": launch.shared_bytes,
            "policy": rule.policy,
            **({"independent_blocks": True} if rule.independent_blocks else {}),
        }
        heading = f"[[launch]]  # {remark}" if remark else "[[launch]]"
        parts.append("\n".join([heading, *map(toml_line, fields, fields.values()), ""]))
    return "\n".join(parts)


def is_plain(path: Path) -> bool:
    """Whether a sound table's file differs from the plain form in comments and spacing alone."""

    def words(text: str) -> list[list[str]]:
        lines = (line.partition("#")[0].split() for line in text.split("\n"))
        return [line for line in lines if line]

    return words(path.read_text("utf-8-sig", "replace")) == words(table_text(read_table(path)))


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
    if version != VERSION:
        raise UsageError(f"It must begin with: version = {VERSION}")
    rows = values.table("key", given, ("version", "launch")).get("launch", [])
    if not isinstance(rows, list) or not all(isinstance(row, Mapping) for row in rows):
        raise values.rejected("launch", rows, "a [[launch]] heading for each")
    rules: dict[tuple[str, LaunchKey], Rule] = {}
    for number, row in enumerate(rows, 1):
        rule = _rule(f"launch {number}", row)
        if rules.setdefault((rule.gpu.lower(), rule.launch), rule).policy != rule.policy:
            raise UsageError(f"launch {number} repeats one with another policy. Keep one.")
    return list(rules.values())


def _rule(name: str, given: Mapping[str, Any]) -> Rule:
    row = values.table(name, given, (*_REQUIRED, "independent_blocks"))
    if missing := [key for key in _REQUIRED if key not in row]:
        raise UsageError(f"{name} has no {missing[0]}. Add it.")
    for key in ("gpu", "kernel"):
        if not isinstance(text := row[key], str) or not text.isprintable() or set(text) & {*'"\\'}:
            raise values.rejected(f"{name}, {key}", text, "the name, as plain text")
    grid, block, cluster = (_sides(f"{name}, {k}", row[k]) for k in ("grid", "block", "cluster"))
    shared_bytes = values.integer(f"{name}, shared_bytes", row["shared_bytes"], 0, 2**32 - 1)
    return Rule(
        row["gpu"],
        LaunchKey(row["kernel"], grid, block, cluster, shared_bytes),
        values.choice(f"{name}, policy", row["policy"], POLICIES),
        values.flag(f"{name}, independent_blocks", row.get("independent_blocks", False)),
    )


def _sides(key: str, given: object) -> Shape:
    listed = given if isinstance(given, list) else [given]
    if not 1 <= len(listed) <= 3:
        raise values.rejected(key, given, "one to three sizes")
    x, y, z = [*(values.integer(key, side, 1, 2**32 - 1) for side in listed), 1, 1][:3]
    return x, y, z
