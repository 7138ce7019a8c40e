"""What a table did to a program, from the logs of its processes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from policybench.model.launches import LaunchKey
from policybench.model.rule import Rule, kernel_name
from policybench.model.safety import LEFT_ALONE
from policybench.model.symbols import distinct_names, readable_name, short_name
from policybench.model.values import counted, shape_name
from policybench.programs.intercept import causes
from policybench.programs.intercept.log import Log, read_logs

_MOST_LINES = 40


@dataclass(frozen=True, eq=False)
class Applied:
    rules: Sequence[Rule]
    logs: Sequence[Log]
    trouble: str
    """Why the logs are missing or incomplete, if they are."""

    @classmethod
    def read(cls, rules: Sequence[Rule], folder: Path, command: Sequence[str]) -> Self:
        logs = list(read_logs(folder))
        trouble = causes.failed_write(folder) or causes.still_running(folder)
        return cls(rules, logs, trouble or ("" if logs else causes.why_no_log(folder, command)))

    @cached_property
    def counts(self) -> list[int]:
        """The launches that each rule changed."""
        known = [
            log.changed_by_rule for log in self.logs if len(log.changed_by_rule) == len(self.rules)
        ]
        return [sum(int(per_process[at]) for per_process in known) for at in range(len(self.rules))]

    @property
    def notes(self) -> list[str]:
        return [*dict.fromkeys(note for log in self.logs for note in [*log.gaps, *log.notes])]

    def lines(self) -> list[str]:
        total = sum(self.counts)
        if total:
            used = f"{sum(map(bool, self.counts)):,} of {counted(len(self.rules), 'rule')}"
            headline = f"The table changed {self._launches(total)}, by {used}."
        elif self.trouble or not self._are_final:
            headline = "The table was not seen to change a launch."
        else:
            headline = "The table changed nothing." if self.rules else "The table is empty."
        return [headline, *self.details()]

    def details(self) -> Iterator[str]:
        yield from filter(None, [self.trouble, *self.notes])
        if self.trouble and not any(self.counts):
            return
        # Those that changed none come first, as they are the ones to see to.
        order = sorted(range(len(self.rules)), key=lambda at: bool(self.counts[at]))
        for at in sorted(order[:_MOST_LINES]):
            count = self.counts[at]
            outcome = self._launches(count) if count else self._why_unused(at)
            yield f"  {at + 1}. {self.rules[at]}: {outcome}"
        rest = order[_MOST_LINES:]
        if rest:
            changed = counted(sum(self.counts[at] for at in rest), "launch")
            yield f"  The other {counted(len(rest), 'rule')} changed {changed}."

    def _why_unused(self, at: int) -> str:
        rule = self.rules[at]
        for log in self.logs:
            for (device, key), site in log.sites.items():
                if not rule.covers(log.gpu_name(device), key):
                    continue
                if site.left_alone == "may_wait":
                    advice = "If they never do, add independent_blocks = true"
                    return f"none, as {LEFT_ALONE['may_wait']}. {advice}."
                if site.left_alone:
                    return f"none, as {LEFT_ALONE.get(site.left_alone, site.left_alone)}."
                if not log.has_final_counts:
                    return "none that was counted before its process was stopped."
                if any(each.covers(rule.gpu, key) for each in self.rules[:at]):
                    return "none, as an earlier rule covers its launches."
                return "none, as its launch is in a graph that was left alone or never launched."
        models = {gpu.name for log in self.logs for gpu in log.gpus.values()}
        if models and rule.gpu.lower() not in map(str.lower, models):
            return f"none, as it is for {rule.gpu}, not {' or '.join(sorted(models))}."
        if any(rule.covers(rule.gpu, key) for key in self._seen):
            return "none, as the program asks for that policy already, or another rule disagrees."
        return f"none. {self._nearest(rule)}"

    def _launches(self, count: int) -> str:
        return ("" if self._are_final else "at least ") + counted(count, "launch")

    def _nearest(self, rule: Rule) -> str:
        name = kernel_name(rule.launch.symbol).partition("<")[0]
        named = [key for key in self._seen if rule.names(key.symbol)]
        alike = [key for key in self._seen if name in (short_name(key.symbol), _plain_name(key))]
        found = named or alike or self._seen
        if not found:
            return "The program made no cluster launch." if self._are_final else "None was seen."
        key = min(found, key=lambda key: _distance(rule, key))
        shape = (
            f"grid {shape_name(key.grid)}, block {shape_name(key.block)}, "
            f"cluster {shape_name(key.cluster)} and {key.shared_bytes:,} shared bytes"
        )
        if named:
            return f"Its kernel's nearest launch had {shape}."
        other = key.symbol if alike else distinct_names([key.symbol])[key.symbol]
        return f"No kernel has its symbol. The nearest launch was of {other}, with {shape}."

    @cached_property
    def _seen(self) -> list[LaunchKey]:
        return sorted({key for log in self.logs for _, key in [*log.sites, *log.seen]})

    @property
    def _are_final(self) -> bool:
        return not self.trouble and all(log.has_final_counts and not log.gaps for log in self.logs)


def _plain_name(key: LaunchKey) -> str:
    return readable_name(key.symbol).partition("<")[0]


def _distance(rule: Rule, key: LaunchKey) -> tuple[int, float]:
    sizes = zip([*key.grid, key.shared_bytes], rule.spans, strict=True)
    return (
        (key.block != rule.launch.block) + (key.cluster != rule.launch.cluster),
        sum(
            max(first - size, size - last, 0) / max(size, last, 1) for size, (first, last) in sizes
        ),
    )
