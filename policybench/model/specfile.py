"""Read a TOML spec, however an editor saved it."""

import re
import tomllib
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from policybench.errors import UsageError

MAX_SPEC_BYTES = 256 * 1024
_MOST_DOTS = 200


def read_settings(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in (".cu", ".cuh", ".cubin", ".fatbin", ".ptx", ".py"):
        raise UsageError(
            f"{path} is not a spec. Name CUDA source in a TOML file's [kernel] table, "
            "and a Python function with --target FILE.py:FUNCTION."
        )
    return read_toml(path, "spec", MAX_SPEC_BYTES, 'Write long lists as ranges, such as "1-500".')


def read_toml(path: Path, what: str, most_bytes: int, fix: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    if len(raw) > most_bytes:
        raise UsageError(
            f"{path} is over the limit of {most_bytes // 1024:,} KiB for a {what}. {fix}"
        )
    text = read_text(raw)
    # The parser's time and memory grow with the square of a dotted key's length.
    bare = re.sub(r"""(?:"(?:[^"\\\n]|\\.){0,999}"|'[^'\n]{0,999}')|\.{2,}""", "", text)
    if any(part.count(".") > _MOST_DOTS for part in re.split(r"[\n,=]", bare)):
        raise UsageError(f"{path} has a key of over {_MOST_DOTS} dotted parts. Shorten it.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None


def read_text(raw: bytes) -> str:
    """The text of a file saved as UTF-8, UTF-16 or Windows-1252, with any line endings."""
    text = str(
        from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10).best() or ""
    )
    return text.replace("\r\n", "\n").replace("\r", "\n")
