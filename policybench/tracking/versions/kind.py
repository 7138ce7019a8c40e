"""What a run of two versions records."""

from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Struct

from policybench.model.metadata import Metadata

BASE = "base:"
"""Before a policy's name, it makes the name of the base version's arm."""
IDENTICAL = "identical"
"""The cause of a series that is skipped because neither its machine code nor its launch changed."""
THRESHOLD = 0.01


class Pairing(Struct, frozen=True):
    against: str
    """The ref or the folder, as it was given."""
    commit: str = ""
    missing: list[dict[str, Any]] = []
    """The cells that only the base has."""
    overridden: list[str] = []
    """The keys that were given beside the spec."""


class PairedRun(Metadata, frozen=True, kw_only=True, tag="paired"):
    pairing: Pairing

    judge: ClassVar[str] = "policybench.tracking.versions.judge:PairedResults"
    presenter: ClassVar[str] = "policybench.tracking.presenter:PairedPresenter"
    own_tables: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "versions": {
            "cell": "int64",
            "version": str,
            "launch": str,
            **dict.fromkeys(("registers", "spill_bytes", "occupancy"), "Int64"),
            "imports": str,
            "note": str,
        }
    }
