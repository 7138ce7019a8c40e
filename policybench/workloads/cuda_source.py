"""CUDA source to compile, and what a compiler makes of it."""

import hashlib
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from policybench.model.specfile import read_text

PREBUILT = (".cubin", ".fatbin", ".ptx")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)

_OPTIONS, _MOST_OPTION_BYTES = re.compile("--options-file|-optf"), 2**20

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
        return read_text(self.path.read_bytes()) if self.code is None else self.code

    def sha256(self) -> str:
        """A hash of the file, and of the headers that it names outside the CUDA toolkit.

        It needs no compiler, and so misses a header that a macro names. `Binary.headers` has those.
        """
        if self.is_prebuilt:
            return hashlib.sha256(self.path.read_bytes()).hexdigest()
        digest = hashlib.sha256()
        for text in self.named_files().values():
            digest.update(text.encode() + b"\0")
        for path in self.files_named_in(shlex.join(self.flags)):
            digest.update(path.read_bytes() + b"\0")
        return digest.hexdigest()

    def paths_in_flags(self) -> list[Path]:
        """Those that exist, of the flags and of the options files that they name."""
        return self._paths_in(shlex.join(self.flags))

    def files_named_in(self, flags: str) -> list[Path]:
        """Such as a forced include, an options file, and whatever that names in turn."""
        return [path for path in self._paths_in(flags) if path.is_file()]

    def _paths_in(self, flags: str) -> list[Path]:
        texts = [flags]
        found = dict[Path, None]()
        for text in texts:  # grows as options files are found
            for quoted, bare in re.findall(r"""["']([^"'\n]+)["']|([^\s,="']+)""", text):
                word = (quoted or bare).removeprefix("-I").rpartition("=")[2]
                places = (folder / word for folder in (*self.search_dirs, Path.cwd()))
                for path in filter(os.path.exists, places):
                    if word and path not in found and path.is_file() and _OPTIONS.search(text):
                        texts.append(path.read_text("utf-8", "replace")[:_MOST_OPTION_BYTES])
                    found[path] = None
        return list(found)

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
                    texts[header] = read_text(header.read_bytes())
        return texts


@dataclass(frozen=True)
class Slot:
    """Where a value goes, in bytes from the start of its parameter or variable."""

    offset: int
    size: int
    alignment: int = 1
    kind: Literal["pointer", "float", "integer", "empty", "other"] = "other"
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
    other_headers: tuple[Path, ...] = ()
    """Those that it read from outside the spec's folders and the system's."""
    registers: int | None = None
    code_hash: str = ""
    """Of its machine code and data, without names, lines and other kernels."""
    required_block: tuple[int, int, int] | None = None
    required_cluster: tuple[int, int, int] | None = None
    syncs_its_grid: bool = False
    """Whether it needs a cooperative launch."""
    grid_counts_clusters: bool = False
    """As under __block_size__. The driver otherwise takes a grid in blocks."""
    copies_in_software: bool = False
    """Whether bulk asynchronous copies became calls into the driver, as they do for sm_120."""
