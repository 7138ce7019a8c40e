"""Where runs go, and the names of their files."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from policybench.errors import UsageError
from policybench.model.metadata import GpuInfo, Metadata

RESULTS = Path("results")
META = "run.json"
JOURNAL = "journal.jsonl"
SUMMARY = "summary.csv"
POLICY_TABLE = "policies.toml"
LOGS, WATCH = "policybench-logs", "watch.json"
CAPTURE = "capture"
PLOTS = "plots"
DIAGNOSTICS = "diagnostics"


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower().removeprefix("nvidia")).strip("-")


def gpu_folder_name(gpu: GpuInfo) -> str:
    return f"{slug(gpu.name)}-{gpu.uuid[:8]}"


@contextmanager
def writing_to(folder: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot write to {folder}: {error.strerror}. Fix that, or choose another --out."
        ) from None


def resume_command(folder: Path | None, meta: Metadata) -> str:
    return f"python -m policybench {meta.command_name} --resume {shlex.quote(str(folder))}"


def incomplete(folder: Path | None, meta: Metadata) -> str:
    if not meta.strategy:
        return "The run is incomplete. Measure it again."
    return f"The run is incomplete. Finish it with: {resume_command(folder, meta)}"
