"""The two source trees. The user's checkout and repository are only read."""

import os
import subprocess
import sys
import tempfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from policybench.cache_folder import cache_folder
from policybench.errors import UsageError
from policybench.measuring.git import git
from policybench.model import values

_SUBMODULE_MODE = "160000"
_FETCH = "In CI, check out with fetch-depth: 0."


@dataclass(frozen=True)
class Trees:
    new: Path
    base: Path
    commit: str = ""

    def in_base(self, path: Path) -> Path:
        """The base's counterpart of a path in the new tree. Any other path is its own."""
        path = path.resolve()
        return self.base / path.relative_to(self.new) if self.owner(path) == self.new else path

    def base_directory(self) -> Path:
        """The base's working directory."""
        counterpart = self.in_base(Path.cwd())
        return counterpart if counterpart.is_dir() else self.base

    def owner(self, path: Path) -> Path | None:
        """The tree that a file is source of. An environment inside a tree is part of neither."""
        if {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(
            sys.base_prefix + "/lib"
        ):
            return None
        holding = [tree for tree in (self.new, self.base) if path.is_relative_to(tree)]
        return max(holding, key=lambda tree: len(tree.parts), default=None)


def find_trees(against: object, source: Path, scratch: Path) -> Trees:
    """`source` is the spec or the target's file. `scratch` serves if there is no cache."""
    if not isinstance(against, str | os.PathLike) or not str(against).strip():
        raise values.rejected("against", against, "a git ref, or a folder")
    source = source.resolve()
    folder = source if source.is_dir() else source.parent
    root = git(folder, "rev-parse", "--show-toplevel")
    commit = root and git(
        folder, "rev-parse", "--verify", "--end-of-options", f"{against}^{{commit}}"
    )
    other = values.path(against)
    if commit and other.is_dir() and not str(against).startswith((".", "/")):
        raise UsageError(
            f"against: {against} is both a folder and a git ref. Write ./{against} for the "
            "folder, or the ref's commit."
        )
    if commit:
        return Trees(Path(root).resolve(), _checkout(Path(root), commit, scratch).resolve(), commit)
    if other.is_dir():
        return _with_folder(source, Path(root) if root else folder, other.resolve())
    if not root:
        raise UsageError(
            f"against: {against} is no folder, and git finds no repository at {folder}. "
            "Give the other version's folder, or see what `git status` says there."
        )
    if git(folder, "rev-parse", "--verify", "--end-of-options", f"origin/{against}^{{commit}}"):
        raise UsageError(f"against: there is no local {against}. Use origin/{against}.")
    is_shallow = git(folder, "rev-parse", "--is-shallow-repository") == "true"
    fix = f"This clone is shallow. Run: git fetch --unshallow. {_FETCH}" if is_shallow else ""
    raise UsageError(
        f"against: {against} is neither a folder nor a git ref. {fix or 'Check it, or fetch it.'}"
    )


def _with_folder(source: Path, root: Path, base: Path) -> Trees:
    """The folder stands for the nearest one above the source from which it has that file too."""
    above = [each for each in (source, *source.parents) if each.is_dir()]
    matching = [top for top in above if top != base and (base / source.relative_to(top)).exists()]
    new = root.resolve() if root.resolve() in matching or not matching else matching[0]
    if new == base:
        raise UsageError(f"against: {base} is the new version itself. Give the other one.")
    return Trees(new, base)


def _checkout(root: Path, commit: str, scratch: Path) -> Path:
    """In the cache, so that its path stays the same and its builds are found again."""
    shelf = (cache_folder() or scratch).absolute() / "trees"
    lines = git(root, "submodule", "status", "--recursive").splitlines()
    absent = [line.split(maxsplit=1)[1] for line in lines if line.startswith("-")]
    # A tree that lacks submodules must not be found again once they have been fetched.
    tree = shelf / (f"{commit}-{zlib.crc32(repr(absent).encode()):x}" if absent else commit)
    if not tree.is_dir():
        shelf.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=shelf) as partial:
            _write_files(root, commit, Path(partial, "tree"), Path(partial, "index"))
            with suppress(OSError):  # another command may have got there first
                Path(partial, "tree").rename(tree)
    return tree


def _write_files(repository: Path, commit: str, folder: Path, index: Path) -> None:
    """Through an index of our own. `git archive` would leave out files marked export-ignore."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = [
        "core.splitIndex=false",
        "core.sparseCheckout=false",
        f"core.hooksPath={os.devnull}",
    ]
    command = ["git", *(word for setting in settings for word in ("-c", setting))]
    environment = {**os.environ, "GIT_INDEX_FILE": str(index)}
    for step in ["read-tree", commit], ["checkout-index", "--all", f"--prefix={folder}/"]:
        done = subprocess.run(
            [*command, *step],
            cwd=repository,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise UsageError(
                f"against: git cannot read commit {commit[:10]} in {repository}: "
                f"{done.stderr.strip().splitlines()[-1:]}. Run `git fetch` there. {_FETCH}"
            )
    for entry in git(repository, "ls-tree", "-r", "-z", commit).split("\0"):
        if entry.startswith(_SUBMODULE_MODE):
            about, _, path = entry.partition("\t")
            if (repository / path / ".git").exists():  # if not, the new version lacks it too
                _write_files(repository / path, about.split()[2], folder / path, index)
