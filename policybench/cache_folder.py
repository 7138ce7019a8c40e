"""Where compiled code is kept. Programs preload a library from there, so it is the user's alone."""

import os
import stat
from pathlib import Path

OWNER_ONLY = 0o700


def cache_folder() -> Path | None:
    """None if the cache is off, or cannot be made safe."""
    chosen = os.environ.get("POLICYBENCH_CACHE", "")
    if chosen.lower() == "off":
        return None
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "policybench"
    root = Path(chosen or usual).absolute()
    # In a folder of its own, as the chosen one may hold the user's files, or be shared.
    folder = root / f"policybench-{os.getuid()}"
    try:
        for each in reversed([folder, *folder.parents]):
            if not each.exists():
                each.mkdir(OWNER_ONLY, exist_ok=True)
        if not chosen:
            root.chmod(OWNER_ONLY)
        return folder if _is_private(folder) else None
    except OSError:
        return None


def _is_private(folder: Path) -> bool:
    status = folder.lstat()
    parent_mode = folder.parent.stat().st_mode
    can_be_replaced = parent_mode & stat.S_IWOTH and not parent_mode & stat.S_ISVTX
    is_closed = stat.S_ISDIR(status.st_mode) and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return is_closed and status.st_uid == os.getuid() and not can_be_replaced
