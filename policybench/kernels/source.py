"""CUDA source to compile, and its fingerprint."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from policybench.plan.specfile import decoded

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


@dataclass(frozen=True)
class Source:
    path: Path
    entry: str
    defines: tuple[tuple[str, str], ...] = ()
    include_dirs: tuple[Path, ...] = ()
    code: str | None = None
    """The source itself, if it is not in the file at `path`."""

    @property
    def is_cubin(self) -> bool:
        return self.path.suffix.lower() == ".cubin"

    def text(self) -> str:
        return decoded(self.path.read_bytes()) if self.code is None else self.code

    def sha256(self) -> str:
        """A hash of the file and of every header that it reaches outside the CUDA toolkit."""
        if self.is_cubin:
            return hashlib.sha256(self.path.read_bytes()).hexdigest()
        digest = hashlib.sha256()
        files = [self.path.resolve()]
        for file in files:  # grows as headers are found
            text = self.text() if file is files[0] else decoded(file.read_bytes())
            digest.update(text.encode() + b"\0")
            for name in _INCLUDE.findall(text):
                places = ((folder / name).resolve() for folder in (file.parent, *self.include_dirs))
                header = next((place for place in places if place.is_file()), None)
                if header and header not in files:
                    files.append(header)
        return digest.hexdigest()
