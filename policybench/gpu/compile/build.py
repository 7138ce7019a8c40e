"""What the compilers have in common."""

import re
from dataclasses import dataclass
from pathlib import Path

from policybench.gpu.interface import CellFailure
from policybench.workloads.cuda_source import Source

Capability = tuple[int, int]

ENTRY_MARK = "<entry>"
"""The file name under which errors in looking up the entry are reported."""
_MOST_LINES = 40


@dataclass(frozen=True)
class Build:
    cubin: bytes
    symbol: str
    compiler: str
    warnings: str = ""
    read: tuple[Path, ...] | None = None
    """Every header that the compiler opened. None if the compiler does not report them."""
    ptx: str = ""
    """What the cubin was assembled from, if that is known."""


def architecture(capability: Capability) -> str:
    """The cubin is for this very chip, so it may use the instructions of the "a" target."""
    return "sm_{}{}a".format(*capability)


def options(source: Source) -> list[str]:
    """The compiler options that NVRTC and nvcc spell alike."""
    has_standard = any(re.match(r"--?std\b", flag) for flag in source.flags)
    return [
        *([] if has_standard else ["-std=c++17"]),
        "-lineinfo",
        *(f"-I{folder}" for folder in source.include_dirs),
        *source.flags,
    ]


def plain(log: str) -> str:
    """A compiler's output without control characters, and cut short."""
    lines = re.sub(r"\x1b\[[\d;]*[mK]|[\x00-\x08\x0b-\x1f]", "", log).splitlines()
    lines = [line.rstrip() for line in lines if line.strip() and not line.startswith("Remark: ")]
    more = len(lines) - _MOST_LINES
    if more > 0:
        lines[_MOST_LINES:] = [f"... and {more:,} more lines"]
    return "\n".join(lines)


def failure(source: Source, log: str) -> CellFailure:
    lines = log.splitlines()
    first = next((at for at, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    text = plain("\n".join(lines[first:]))  # warnings must not crowd the error out
    if text.startswith(("__nv_name_map", ENTRY_MARK)):
        why = text.partition("\n")[0].partition("error: ")[2]
        text = f"it has no kernel {source.entry} ({why}). Check the entry's name and arguments."
    return CellFailure("compile", text)
