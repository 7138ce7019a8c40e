"""Run a program with a policy table and without it, and take its figure from each run."""

import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from policybench.errors import UsageError
from policybench.model.commands import masked_text, without_known_secrets
from policybench.model.rule import Rule
from policybench.programs.intercept import causes
from policybench.programs.intercept.applied import Applied
from policybench.programs.intercept.program import preloading, run_program, without_library
from policybench.programs.verify.metric import last_figure, last_lines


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
    scratch: Path
    """Holds the program's output, which may be too large for a /tmp that lies in memory."""

    def run(self, with_table: bool) -> Figure:
        """Without the table, nothing of policybench's is in the program."""
        side = "with the table" if with_table else "without the table"
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name,
            tempfile.TemporaryFile(dir=self.scratch) as output,
        ):
            settings = {"TABLE": self.table, "LOG": causes.prepare(Path(name))}
            environment = preloading(self.library, settings) if with_table else without_library()
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            ending = run_program(self.command, environment, **streams)
            number = ending.asked_to_end
            if number:  # which may have cut this run short
                raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
            if ending.status:
                failure = f"The program ended with status {ending.status} {side}."
                raise self._error(failure, output)
            applied = Applied.read(self.rules, Path(name), self.command) if with_table else None
            if self.metric is None:
                return Figure(ending.wall_s, 0.0, ending.wall_s, applied)
            figure = last_figure(self.metric, output)
            if figure is None:
                failure = f"has no match for --metric {self.metric.pattern!r}."
                raise self._error(f"The program's output {side} {failure}", output)
        resolution = 10.0 ** int(figure.as_tuple().exponent)
        return Figure(float(figure), resolution, ending.wall_s, applied)

    def _error(self, message: str, output: IO[bytes]) -> UsageError:
        lines = [without_known_secrets(line, self.command) for line in last_lines(output)]
        shown = "".join(f"\n  {masked_text(line[:200])}" for line in lines)
        return UsageError(
            f"{message} Its output ends:{shown}" if lines else f"{message} It printed nothing."
        )
