"""Where runs go, and the names of their files."""

import itertools
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.metadata import GpuInfo, Metadata

RESULTS = Path("results")
META = "run.json"
JOURNAL = "journal.jsonl"
SUMMARY = "summary.csv"
POLICY_TABLE = "policies.toml"
LOGS, WATCH = "logs", "watch.json"
CAPTURE = "capture"
PLOTS = "plots"
DIAGNOSTICS = "diagnostics"
PARTIAL_SUFFIX = ".partial"


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower().removeprefix("nvidia")).strip("-")


def gpu_folder_name(gpu: GpuInfo) -> str:
    return f"{slug(gpu.name)}-{gpu.uuid[:8]}"


def new_folder(label: str) -> Path:
    """A folder under results/ that is this sweep's alone, even if others start this second."""
    stem = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{label}"
    RESULTS.mkdir(exist_ok=True)
    folder, attempts = RESULTS / stem, itertools.count(2)
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = RESULTS / f"{stem}-{next(attempts)}"


@contextmanager
def writing_to(folder: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot write to {folder}: {error.strerror}. Fix that, or choose another --out."
        ) from None


@contextmanager
def program_folder(out: str | PathLike[str] | None, name: str) -> Iterator[Path]:
    """It is made before the program runs, so that a long run is not in vain."""
    with writing_to(str(out or RESULTS)):
        folder = values.path(out) if out else new_folder(slug(name) or "program")
        require_vacant(folder)
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    finally:
        if not out and not any(folder.iterdir()):
            folder.rmdir()


def resume_command(folder: Path | None, meta: Metadata) -> str:
    return f"python -m policybench {meta.command_name} --resume {shlex.quote(str(folder))}"


def incomplete(folder: Path | None, meta: Metadata) -> str:
    return f"The run is incomplete. Finish it with: {resume_command(folder, meta)}"


def require_vacant(folder: Path) -> None:
    """Refuse a folder that holds anything but the leftovers of a run that never began."""
    if (folder / META).exists():
        raise UsageError(
            f"{folder} already holds a run. Choose another --out, or continue it with --resume."
        )
    if folder.exists() and not (folder.is_dir() and all(map(_is_leftover, folder.iterdir()))):
        raise UsageError(f"{folder} is not an empty folder. Choose another --out.")


def _is_leftover(path: Path) -> bool:
    if path.name == JOURNAL:
        return path.read_bytes().count(b"\n") <= 1
    return path.name.startswith(META) and path.suffix == PARTIAL_SUFFIX
