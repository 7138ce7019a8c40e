"""How a user's outputs are checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from policybench.plan import values

KEYS = ("rtol", "atol", "reset")


@dataclass(frozen=True)
class Checking:
    """A tolerance of None suits the dtype. `reset` restores the input before each timed launch."""

    rtol: float | None = None
    atol: float | None = None
    reset: bool = False

    @classmethod
    def parse(cls, key: str, table: Mapping[str, Any]) -> Self:
        rtol, atol = (
            None
            if table.get(name) is None
            else values.number(f"{key}.{name}", table[name], 0, 1e30)
            for name in ("rtol", "atol")
        )
        return cls(rtol, atol, values.flag(f"{key}.reset", table.get("reset", False)))
