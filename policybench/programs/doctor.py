"""What `doctor` checks for `watch` and `apply`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from policybench.errors import NoGpuError
from policybench.gpu.environment import Finding, require_driver
from policybench.measuring import request
from policybench.model.metadata import GpuInfo
from policybench.programs.intercept.library import compiler, library


def watch_findings(gpus: Sequence[GpuInfo] = ()) -> list[Finding]:
    def native_library() -> str:
        with tempfile.TemporaryDirectory() as scratch:
            library(Path(scratch))
        return f"{compiler()[0]} builds the library that watch and apply use"

    def driver() -> str:
        require_driver(gpus)
        return "it is new enough for watch, apply, verify and measure"

    findings = []
    checks = [("C compiler", native_library), ("CUPTI", request.BACKEND.cupti)]
    for subject, check in [*checks, ("driver", driver)] if gpus else checks:
        try:
            findings.append(Finding(subject, True, str(check())))
        except NoGpuError as error:
            findings.append(Finding(subject, False, str(error)))
    return findings
