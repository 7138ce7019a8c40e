"""Run a program with a policy table and without it, and take its figure from each run."""

import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from policybench.errors import UsageError
from policybench.intercept import causes
from policybench.intercept.applied import Applied
from policybench.intercept.program import preloading, run_program, without_library
from policybench.model import values
from policybench.model.rule import Rule

_NUMBER = re.compile(
    r"\+?(\d{1,3}(,\d{3})+(\.\d*)?|\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.IGNORECASE
)
_LAST_LINES = 5


@dataclass(frozen=True)
class Figure:
    value: float
    resolution: float
    """What its last digit is worth."""
    wall_s: float
    applied: Applied | None


@dataclass(frozen=True)
class Runner:
    command: Sequence[str]
    library: Path
    table: Path
    rules: Sequence[Rule]
    metric: re.Pattern[str] | None

    def run(self, with_table: bool) -> Figure:
        """Without the table, nothing of policybench's is in the program."""
        side = "with the table" if with_table else "without the table"
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            folder = causes.prepare(Path(name))
            settings, printed = {"TABLE": self.table, "LOG": folder}, folder / "output"
            environment = preloading(self.library, settings) if with_table else without_library()
            with printed.open("wb") as file:
                streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
                ending = run_program(self.command, environment, **streams)
            if number := ending.asked_to_end:  # which may have cut this run short
                raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
            text = printed.read_text("utf-8", "replace")
            applied = Applied.read(self.rules, folder, self.command) if with_table else None
        if ending.status:
            raise UsageError(
                f"The program ended with status {ending.status} {side}, so there is no verdict."
                + _ending(text)
            )
        if self.metric is None:
            return Figure(ending.wall_s, 0.0, ending.wall_s, applied)
        figure = _last_match(self.metric, text, side)
        resolution = 10.0 ** int(figure.as_tuple().exponent)
        return Figure(float(figure), resolution, ending.wall_s, applied)


def parse_metric(given: object) -> re.Pattern[str]:
    try:
        pattern = re.compile(given, re.MULTILINE) if isinstance(given, str) and given else None
    except re.error as error:
        raise UsageError(f"metric: {given!r} is not a regular expression: {error}.") from None
    if pattern is None or pattern.groups > 1:
        allowed = "a regular expression with one group around the number, such as '([0-9.]+) ms'"
        raise values.rejected("metric", given, allowed)
    return pattern


def _last_match(metric: re.Pattern[str], text: str, side: str) -> Decimal:
    if not (found := metric.findall(text)):
        raise UsageError(
            f"The program's output {side} has no match for --metric {metric.pattern!r}."
            + _ending(text)
        )
    word = found[-1].strip()
    if not _NUMBER.fullmatch(word) or not (number := Decimal(word.replace(",", ""))):
        raise UsageError(
            f"--metric found {word[:60]!r}, which is not a number above 0. "
            "Put its one group around just the number."
        )
    return number


def _ending(text: str) -> str:
    lines = [line[:200] for line in text.strip().splitlines()[-_LAST_LINES:]]
    return "\n  ".join([" Its output ends:", *lines]) if lines else " It printed nothing."
