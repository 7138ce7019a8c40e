"""Have a worker import one version's Python, and check that it did."""

import importlib
import os
import sys
from functools import cache
from pathlib import Path

from policybench.gpu.interface import CellFailure
from policybench.tracking.versions.trees import Trees


def import_from(trees: Trees, tree: Path) -> None:
    """Before any of the user's code is imported. It goes ahead of an installed copy."""
    sys.dont_write_bytecode = True
    if tree == trees.base:
        sys.path[:] = [str(trees.in_base(Path(entry))) for entry in sys.path]
        os.chdir(trees.base_directory())  # a function may open files, or build them
    sys.path[:0] = [str(folder) for folder in (tree, tree / "src") if folder.is_dir()]
    importlib.invalidate_caches()


def imported_from(trees: Trees, tree: Path) -> list[str]:
    """The modules that came from the tree. Raises `CellFailure` if one came from the other."""
    found = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.partition(".")[0] in ("policybench", "__main__"):
            continue
        path = Path(file)
        owner = trees.owner(path) if path.is_absolute() else None
        if owner == tree:
            found.append(str(path.relative_to(tree)))
        elif owner or name in _changed_packages(trees):
            raise CellFailure(
                "import",
                f"it imported {name} from {path}, and not from its own version in {tree}. Install "
                "it with pip install -e, or put its folder on PYTHONPATH. If it is built, build "
                "the base in a folder and give that to --against",
            )
    return sorted(found)


@cache
def _changed_packages(trees: Trees) -> set[str]:
    """Those whose files differ. An installed copy of one would stand for both versions."""
    changed = set()
    for folder, folders, files in os.walk(trees.base):
        folders[:] = [name for name in folders if name.isidentifier() or "-" in name]
        package = Path(folder)
        if "__init__.py" in files and trees.owner(package) == trees.base:
            folders.clear()
            if _files(package) != _files(trees.new / package.relative_to(trees.base)):
                changed.add(package.name)
    return changed


def _files(package: Path) -> dict[Path, bytes]:
    paths = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package): path.read_bytes() for path in paths}
