"""What a run was measured with: enough to judge it, and to repeat it."""

import os
import platform
import subprocess
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from policybench import __version__
from policybench.engine.job import Job
from policybench.gpu.environment import installed
from policybench.gpu.interface import Backend


def describe(backend: Backend, job: Job) -> dict[str, Any]:
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "spec": job.spec.as_settings(),
        "arms": list(job.spec.arms),
        "gpu": asdict(job.gpu),
        "packages": {
            "python": platform.python_version(),
            "policybench": __version__,
            **backend.packages(),
            **installed("numpy", "pandas", "pyarrow", "scipy"),
        },
        "kernels": {name: workload.describe() for name, workload in job.workloads.items()},
        "git": _git_state(),
    }


def _git_state() -> dict[str, Any]:
    """The commit of the working directory's repository, which in CI is the user's project."""
    commit = _git("rev-parse", "HEAD")
    if commit is None:  # a CI container often has the files but not git
        commit = os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA")
        return {"commit": commit, "dirty": None}
    return {"commit": commit, "dirty": bool(_git("status", "--porcelain", "--untracked-files=no"))}


def _git(*arguments: str) -> str | None:
    try:
        return subprocess.run(
            ["git", *arguments], capture_output=True, text=True, check=True, timeout=10
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
