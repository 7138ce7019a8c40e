"""Ask git a question. It may be absent, and the folder may be no repository."""

import os
import subprocess
from pathlib import Path

_LIMIT_S = 60


def git(folder: Path, *arguments: str, given: str = "") -> str:
    """What it prints, or nothing if it fails."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            input=given.encode(),
            cwd=folder,
            capture_output=True,
            check=True,
            timeout=_LIMIT_S,
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return ""
    return os.fsdecode(done.stdout).strip("\n")
