"""CUDA source to compile, and what a compiler makes of it."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from policybench.model.specfile import decoded

PREBUILT = (".cubin", ".fatbin", ".ptx")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)

Place = tuple[int | str, str]
"""A parameter's position or a variable's name, and the way to a member of it: (0, ".tile.rows")."""


@dataclass(frozen=True)
class Source:
    path: Path
    entry: str
    defines: tuple[tuple[str, str], ...] = ()
    include_dirs: tuple[Path, ...] = ()
    code: str | None = None
    """The source itself, if it is not in the file at `path`."""
    flags: tuple[str, ...] = ()
    compiler: str | None = None
    """nvrtc or nvcc. None tries them in that order."""
    probes: tuple[Place, ...] = ()
    """The places whose layout the compiler is asked for."""
    traced: bool = False
    """Whether its PTX is rewritten, so that each block reports where and when it ran."""

    @property
    def is_prebuilt(self) -> bool:
        return self.path.suffix.lower() in PREBUILT

    @property
    def search_dirs(self) -> tuple[Path, ...]:
        return self.path.parent, *self.include_dirs

    def text(self) -> str:
        return decoded(self.path.read_bytes()) if self.code is None else self.code

    def sha256(self) -> str:
        """A hash of the file, and of the headers that it names outside the CUDA toolkit.

        It needs no compiler, and so misses a header that a macro names. `Binary.headers` has those.
        """
        if self.is_prebuilt:
            return hashlib.sha256(self.path.read_bytes()).hexdigest()
        digest = hashlib.sha256()
        for text in self.named_files().values():
            digest.update(text.encode() + b"\0")
        return digest.hexdigest()

    def named_files(self) -> dict[Path, str]:
        """The text of the file, and of each header that a plain #include leads to."""
        if self.is_prebuilt:
            return {}
        files = [self.path.resolve()]
        texts = {files[0]: self.text()}
        for file in files:  # grows as headers are found
            for name in _INCLUDE.findall(texts[file]):
                places = ((folder / name).resolve() for folder in (file.parent, *self.include_dirs))
                header = next((place for place in places if place.is_file()), None)
                if header and header not in texts:
                    files.append(header)
                    texts[header] = decoded(header.read_bytes())
        return texts


@dataclass(frozen=True)
class Slot:
    """Where a value goes, in bytes from the start of its parameter or variable."""

    offset: int
    size: int
    alignment: int = 1
    kind: Literal["pointer", "float", "integer", "other"] = "other"
    """The kind of value. For a C array, the kind of its elements."""
    dtype: str | None = None
    """Its type, or for a pointer that of what it points to, if that is a plain number."""


@dataclass(frozen=True, eq=False)
class Binary:
    cubin: bytes
    symbol: str
    parameter_bytes: tuple[int, ...] | None = None
    variables: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """The symbol and size of each __constant__ or __device__ variable, by its C++ name."""
    slots: Mapping[Place, Slot] = field(default_factory=dict)
    """The layout of each of the source's probes that exists."""
    compiler: str = ""
    warnings: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    """By path, a hash of each of the user's headers that the compiler read."""
    registers: int | None = None
    copies_in_software: bool = False
    """Whether bulk asynchronous copies became calls into the driver, as they do for sm_120."""
