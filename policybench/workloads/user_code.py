"""What a user's kernel and function share: how outputs are checked, and functions in files."""

import ast
import functools
import importlib.util
import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from policybench.errors import UsageError
from policybench.model import arithmetic, values
from policybench.model.specfile import read_text

CHECKING_KEYS = ("rtol", "atol", "reset")
WORK_KEYS = {"bytes": "GB/s", "flops": "GFLOP/s"}
"""With the unit of throughput."""
_SEEDERS = {"random": "seed", "numpy.random": "seed", "cupy.random": "seed", "torch": "manual_seed"}


@dataclass(frozen=True)
class Checking:
    """How outputs are checked.

    A tolerance of None means the dtype's default. `reset` restores the input before each timed
    launch.
    """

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


@dataclass(frozen=True)
class Work:
    """What one launch or call does, in bytes or operations."""

    key: str = ""
    amount: Any = None

    @classmethod
    def parse(cls, owner: str, table: Mapping[str, Any]) -> Self:
        given = [key for key in WORK_KEYS if table.get(key) is not None]
        if len(given) > 1:
            raise UsageError(f"{owner}: give bytes or flops, not both.")
        return cls(given[0], values.plain(table[given[0]])) if given else cls()

    @property
    def unit(self) -> str | None:
        return WORK_KEYS.get(self.key)

    def of(self, owner: str, names: arithmetic.Names) -> float | None:
        if not self.key:
            return None
        amount = arithmetic.evaluate(f"{owner}.{self.key}", self.amount, names)
        if not 0 < amount < math.inf:
            raise values.rejected(f"{owner}.{self.key}", self.amount, "an amount above 0")
        return amount


@dataclass(frozen=True)
class FileFunction:
    """A function in a Python file. Only a worker runs the file, as it may well use the GPU."""

    path: Path
    name: str

    @classmethod
    def parse(cls, key: str, text: object, folder: Path) -> Self:
        file, _, name = str(text).rpartition(":")
        if not isinstance(text, str) or not file or not name.isidentifier():
            raise values.rejected(key, text, "FILE.py:FUNCTION")
        function = cls(existing(key, file, folder), name)
        function.defaults()
        return function

    def defaults(self) -> dict[str, Any]:
        """Each named parameter's default: None if it has none, ... if it is not a literal."""
        try:
            module = ast.parse(_python_text(self.path), str(self.path))
        except (SyntaxError, ValueError) as error:
            raise UsageError(f"{self.path} is not valid Python: {error}.") from None
        defined = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
        if self.name not in defined:
            raise values.rejected(self.path.name, self.name, f"one of: {', '.join(defined)}")
        signature = defined[self.name].args
        if signature.posonlyargs:
            raise UsageError(f"{self} is given its arguments by name, so take out its `/`.")
        padding = [None] * (len(signature.args) - len(signature.defaults))
        given = [*padding, *signature.defaults, *signature.kw_defaults]
        named = zip([*signature.args, *signature.kwonlyargs], given, strict=True)
        return {argument.arg: default and _literal(default) for argument, default in named}

    def load(self) -> Callable[..., Any]:
        return getattr(_module(self.path), self.name)

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"


def seeded(make: Callable[[], Any], seed: int) -> Any:
    """Call a factory with every random generator seeded. For a worker's use only."""
    libraries = [sys.modules[name] for name in _SEEDERS if name in sys.modules]
    for library in libraries:
        getattr(library, _SEEDERS[library.__name__])(seed)
    made = make()
    imported_more = len(_SEEDERS.keys() & sys.modules.keys()) > len(libraries)
    return seeded(make, seed) if imported_more else made


def existing(key: str, name: object, folder: Path) -> Path:
    """A path that a spec gives, which is relative to the spec's folder."""
    try:
        is_file = (path := (folder / values.path(str(name))).resolve()).is_file()
    except (OSError, ValueError):
        is_file = None
    if is_file is None or "\n" in str(name):
        raise values.rejected(key, name, "a file's path. A kernel's text goes in code")
    if not is_file:
        raise UsageError(f"{key}: there is no file {path}. Paths are relative to the spec.")
    return path


def _literal(node: ast.expr) -> Any:
    value = getattr(node, "value", None) if isinstance(node, ast.Constant) else None
    return value if isinstance(value, int | float | str) else ...


def _python_text(path: Path) -> str:
    """The file's text as Python decodes it, or failing that as any other user file is read_text."""
    with suppress(SyntaxError, UnicodeDecodeError):
        return importlib.util.decode_source(path.read_bytes())
    return read_text(path.read_bytes())


@functools.cache
def _module(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))  # as when the file is run as a script
    spec = importlib.util.spec_from_file_location(f"policybench_user_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path} cannot be imported. Its name must end in .py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(_python_text(path), path, "exec", dont_inherit=True), vars(module))
    return module
