"""A rule of a policy table. programs/native/rules.c matches launches in the same way."""

import functools
import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from policybench.model.launches import LaunchKey
from policybench.model.policies import POLICIES
from policybench.model.symbols import portable, readable_name

Span = tuple[int, int]
"""The first value and the last."""


@dataclass(frozen=True)
class Rule:
    gpu: str
    launch: LaunchKey
    """Its symbol may hold *, for any text."""
    policy: str
    independent_blocks: bool = False
    remark: str = field(default="", compare=False)
    last: LaunchKey | None = None
    """If it covers a range: the launch with the largest grid and the most shared memory."""

    @classmethod
    def spanning(
        cls,
        gpu: str,
        first: LaunchKey,
        last: LaunchKey,
        policy: str,
        independent_blocks: bool,
        remark: str,
    ) -> Self:
        """For launches that were measured. It goes on matching after a rebuild elsewhere."""
        first, last = (replace(key, symbol=portable(key.symbol)) for key in (first, last))
        return cls(gpu, first, policy, independent_blocks, remark, None if last == first else last)

    @property
    def spans(self) -> list[Span]:
        """Of each side of the grid, and then of the shared bytes."""
        return [*zip(_sizes(self.launch), _sizes(self.last or self.launch), strict=True)]

    def names(self, symbol: str) -> bool:
        return bool(_pattern(self.launch.symbol).fullmatch(symbol))

    def covers(self, gpu: str, key: LaunchKey) -> bool:
        return self.names(key.symbol) and self._has_shapes_of(Rule(gpu, key, self.policy))

    def overlaps(self, other: "Rule") -> bool:
        """Two patterns may also match one symbol without matching each other. See `rule_for`."""
        return self._has_shapes_of(other) and (
            self.names(other.launch.symbol) or other.names(self.launch.symbol)
        )

    def __str__(self) -> str:
        blocks = blocks_text(self.launch, self.last or self.launch)
        return f"{kernel_name(self.launch.symbol)}, {blocks} blocks: {self.policy}"

    def _has_shapes_of(self, other: "Rule") -> bool:
        pairs = zip(self.spans, other.spans, strict=True)
        return _fixed(self) == _fixed(other) and all(
            first <= other_last and other_first <= last
            for (first, last), (other_first, other_last) in pairs
        )


def rule_for(rules: Iterable[Rule], gpu: str, key: LaunchKey) -> Rule | None:
    """The first that covers the launch, unless another that covers it disagrees."""
    found = [rule for rule in rules if rule.covers(gpu, key)]
    return found[0] if len({rule.policy for rule in found}) == 1 else None


def disagreeing(rules: Sequence[Rule]) -> tuple[int, int] | None:
    """The places of two rules that give one launch different policies, if there are any."""
    alike: dict[object, list[int]] = {}
    for at, rule in enumerate(rules):
        alike.setdefault(_fixed(rule), []).append(at)
    extents = [_extents(rule) for rule in rules]
    groups = list(alike.values())
    while groups:
        group = groups.pop()
        if len({rules[at].policy for at in group}) < 2:
            continue
        splits = (_split(group, extents, axis) for axis in range(len(extents[0])))
        parts = next((each for each in splits if len(each) > 1), None)
        if parts:
            groups += parts
            continue
        by_policy = [[at for at in group if rules[at].policy == policy] for policy in POLICIES]
        for sides in itertools.combinations(by_policy, 2):
            for first, second in itertools.product(*sides):
                if rules[first].overlaps(rules[second]):
                    return min(first, second), max(first, second)
    return None


def _extents(rule: Rule) -> list[tuple[Any, Any]]:
    """Intervals that must all meet for two rules to overlap: sizes, and the ends of the symbol."""
    start, star, _ = rule.launch.symbol.partition("*")
    end = rule.launch.symbol.rpartition("*")[2][::-1]
    any_text = chr(sys.maxunicode) * bool(star)
    return [*rule.spans, (start, start + any_text), (end, end + any_text)]


def _split(group: list[int], extents: list[list[tuple[Any, Any]]], axis: int) -> list[list[int]]:
    """At each gap along that axis."""
    parts: list[list[int]] = []
    reached = None
    for at in sorted(group, key=lambda at: extents[at][axis]):
        first, last = extents[at][axis]
        if reached is None or first > reached:
            parts.append([])
        parts[-1].append(at)
        reached = last if reached is None else max(reached, last)
    return parts


def blocks_text(first: LaunchKey, last: LaunchKey) -> str:
    return f"{first.blocks:,}" + (f" to {last.blocks:,}" if last.blocks != first.blocks else "")


def kernel_name(pattern: str) -> str:
    """A name to show. What `portable` made of an unnamed namespace is left out of it."""
    plain = re.sub(r"^__nv_static_\*__\*_.*?\*(?=_Z)", "", pattern)
    plain = re.sub(r"\*_(GLOBAL__N_|INTERNAL)_\*_.*?\*", "12_GLOBAL__N_1", plain)
    return pattern if "*" in plain else readable_name(plain)


def _sizes(key: LaunchKey) -> tuple[int, ...]:
    return *key.grid, key.shared_bytes


def _fixed(rule: Rule) -> object:
    return rule.gpu.lower(), rule.launch.block, rule.launch.cluster


@functools.lru_cache(maxsize=4096)
def _pattern(kernel: str) -> re.Pattern[str]:
    # Atomic groups, so that many stars cannot make a match take for ever.
    first, *rest = map(re.escape, kernel.split("*"))
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""))
