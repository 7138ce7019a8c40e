"""What a run was measured with: enough to judge it, and to repeat it."""

import os
import platform
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from policybench.gpu.environment import installed
from policybench.gpu.interface import Backend
from policybench.measuring.git import git
from policybench.measuring.job import Job
from policybench.model.metadata import Git, Metadata
from policybench.model.records import AnyRecord
from policybench.version import __version__
from policybench.workloads.cuda_source import Binary


def describe(kind: type[Metadata], backend: Backend, job: Job, **own_fields: Any) -> Metadata:
    return kind.new(
        **own_fields,
        created=now(),
        spec=job.spec.as_settings(),
        arms=tuple(job.spec.arms),
        gpu=job.gpu,
        packages=packages(backend),
        kernels={name: _with_builds(job, name) for name in job.workloads},
        git=git_state(),
    )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def packages(backend: Backend) -> dict[str, str]:
    return {**own_packages(), **backend.packages()}


def own_packages() -> dict[str, str]:
    return {
        "python": platform.python_version(),
        "policybench": __version__,
        **installed("numpy", "pandas", "pyarrow", "scipy"),
    }


def _with_builds(job: Job, kernel: str) -> AnyRecord:
    cells = (cell for cell in job.cells if cell.kernel == kernel)
    timed = dict.fromkeys(s for cell in cells for s in job.workloads[kernel].timed_sources(cell))
    built = {s: binary for s in timed if isinstance(binary := job.compiled.get(s), Binary)}
    named = {str(path) for source in built for path in source.named_files()}
    headers = {p: digest for binary in built.values() for p, digest in binary.headers.items()}
    return msgspec.structs.replace(
        job.workloads[kernel].describe(),
        compilers=tuple(sorted({binary.compiler for binary in built.values()} - {""})),
        compiler_warnings=tuple(sorted({binary.warnings for binary in built.values()} - {""})),
        is_cooperative=any(binary.syncs_its_grid for binary in built.values()),
        grid_counts_clusters=any(binary.grid_counts_clusters for binary in built.values()),
        other_headers=tuple(sorted(d for path, d in headers.items() if path not in named)),
    )


def git_state() -> Git:
    """The commit of the working directory's repository, which in CI is the user's project."""
    commit = git(Path(), "rev-parse", "HEAD")
    if not commit:  # a CI container often has the files but not git
        return Git(os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA"))
    return Git(commit, bool(git(Path(), "status", "--porcelain", "--untracked-files=no")))
