"""The launches that the library saved for `watch --capture`, as its log describes them."""

from dataclasses import dataclass, field
from pathlib import Path

from policybench.model.launches import LaunchKey

KINDS = ("parameter", "pointer", "memory", "saved", "replaced", "refused")
"""Of the lines that follow a capture's first."""


@dataclass
class Capture:
    key: LaunchKey
    policy: str
    stem: Path
    """Its files' paths begin with this."""
    parameters: list[bytes] = field(default_factory=list)
    pointers: dict[tuple[int, int], tuple[int, int]] = field(default_factory=dict)
    """By a parameter and an offset in it: a memory, and the offset in that."""
    memories: list[tuple[int, int]] = field(default_factory=list)
    """Each one's address and bytes."""
    is_saved: bool = False
    obstacle: str = ""

    def read(self, kind: str, words: list[str]) -> None:
        if kind == "parameter":
            self.parameters.append(bytes.fromhex(words[0]))
        elif kind == "pointer":
            parameter, at, memory, offset = map(int, words)
            self.pointers[parameter, at] = memory, offset
        elif kind == "memory":
            self.memories.append((int(words[0]), int(words[1])))
        elif kind == "refused":
            self.obstacle = words[0]
        else:
            self.is_saved = kind == "saved"

    def file(self, memory: int, when: str) -> Path:
        """`when` is before or after. There is no file after the launch if nothing changed."""
        return Path(f"{self.stem}-{memory}.{when}")
