"""Where runs go."""

import itertools
import re
from datetime import UTC, datetime
from pathlib import Path

from policybench.gpu.interface import GpuInfo

RESULTS = Path("results")


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower().removeprefix("nvidia")).strip("-")


def card_name(gpu: GpuInfo) -> str:
    return f"{slug(gpu.name)}-{gpu.uuid[:8]}"


def new_folder(label: str) -> Path:
    """A folder under results/ that is this sweep's alone, even if others start this second."""
    stem = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{label}"
    RESULTS.mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        folder = RESULTS / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError
