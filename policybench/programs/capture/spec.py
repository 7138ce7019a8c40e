"""Write saved launches as a spec that a person can read, with their files beside it."""

import math
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from policybench.model.symbols import parameter_types, qualified_name
from policybench.model.toml_text import toml_line
from policybench.model.values import shape_name
from policybench.programs.intercept.captures import Capture
from policybench.workloads.arrays import Element, dtype_of_c_type

_NUMBER = re.compile(r"(?<!\w)(\d+)")
_VERSIONED_NAMESPACE = re.compile(r"\b(CUB|THRUST|_V)_\d+_SM_?\w+::")
_CLUSTER_SIZES, _CHUNK_BYTES = (1, 2, 4, 8, 16), 2**24
_HEADER = """\
# Launches that `policybench watch --capture` saved. The files beside this one hold the program's
# data, so share them with care. To tune the kernel:
#  1. Set source, below. Add include, defines and flags if the program's build needs them.
#  2. Make whatever depends on the cluster size an expression of it: in entry ("{cluster_size}"),
#     grid, shared_bytes and the arguments. `tune THIS_FILE --dry-run` lists the arguments' names.
#  3. Say how to check each array that the kernel writes, where the usual way is not right:
#       check = false                     scratch space
#       output = true, shape = [m, n]     a result, which is then erased before each check
#       unordered = true                  each row of that shape may come in any order
#       differing = 0.01                  that share of the values in that shape may differ
#  4. Run: policybench tune THIS_FILE
"""


def write_specs(captures: Sequence[Capture], folder: Path) -> list[Path]:
    """Launches share a spec if they differ only in numbers."""
    groups: dict[object, list[Capture]] = {}
    for capture in captures:
        layout = (
            [*map(len, capture.parameters)],
            [(at, m) for at, (m, _) in capture.pointers.items()],
        )
        kind = _NUMBER.sub("", _entry(capture)), str(layout), all(capture.key.cluster)
        groups.setdefault(kind, []).append(capture)
    paths = []
    for number, group in enumerate(groups.values(), 1):
        name = "kernel" if number == 1 else f"kernel-{number}"
        (path := folder / name / "spec.toml").parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join([*_Spec(group, path.parent).lines(), ""]), "utf-8")
        paths.append(path)
    return paths


def _entry(capture: Capture) -> str:
    return _VERSIONED_NAMESPACE.sub("", qualified_name(capture.key.symbol))


def _picked(numbers: Sequence[Any]) -> Any:
    if len(set(map(str, numbers))) == 1:
        return numbers[0]
    return f"pick(shape, {', '.join(map(str, numbers))})"


@dataclass(frozen=True)
class _Spec:
    captures: Sequence[Capture]
    folder: Path

    def lines(self) -> Iterator[str]:
        self._place_memories()
        keys = [each.key for each in self.captures]
        clusters = [key.cluster if all(key.cluster) else (1, 1, 1) for key in keys]
        grids = [
            [g // c for g, c in zip(k.grid, count, strict=True)]
            for k, count in zip(keys, clusters, strict=True)
        ]
        yield _HEADER
        yield "present = [  # each shape, as the program launches it; the costliest is first"
        for number, each in enumerate(self.captures, 1):
            launch = {"shape": number, "cluster_size": _cluster(each), "policy": each.policy}
            yield f"  {toml_line('', launch).partition('= ')[2]},  # {each.key.blocks:,} blocks"
        yield "]"
        yield toml_line("cluster_size", self._cluster_sizes())
        yield from ('blocks_per_sm = "max"', "", "[kernel]", '# source = "kernel.cu"')
        yield toml_line(
            "name",
            re.sub(r"\W", "_", _entry(self.captures[0]).partition("<")[0].rpartition(":")[2]),
        )
        yield self._entry_line([math.prod(each) for each in clusters])
        yield toml_line("params", {"shape": [*range(1, len(keys) + 1)]})
        yield _line("grid", self._grid(grids), "in clusters")
        yield toml_line("block", _sides([key.block for key in keys]))
        yield toml_line("shared_bytes", _picked([key.shared_bytes for key in keys]))
        yield 'results = "shape-{shape}/after"  # the program\'s, which every launch must give'
        yield from ("", "[kernel.args]")
        first = self.captures[0]
        for number, c_type in enumerate(parameter_types(first.key.symbol, len(first.parameters))):
            yield from self._argument(number, c_type)

    @property
    def _has_clusters(self) -> bool:
        return all(self.captures[0].key.cluster)

    def _grid(self, grids: Sequence[Sequence[int]]) -> Any:
        """A kernel that has no clusters needs the same blocks, however they are grouped."""
        if self._has_clusters:
            return _sides(grids)
        x, y, z = (_picked(sides) for sides in zip(*grids, strict=True))
        return [f"{x} // cluster_size", y, z]

    def _entry_line(self, cluster_sizes: Sequence[int]) -> str:
        """One launch cannot show whether a template argument is the cluster size, or equals it."""
        entry = self._entry(cluster_sizes)
        size = cluster_sizes[0]
        may_be_size = self._has_clusters and re.search(rf"[<, ]{size}u?l?[,>]", entry)
        hint = f"if {size} is the cluster size here, write {{cluster_size}} in its place"
        return _line("entry", entry, hint if may_be_size else "")

    def _entry(self, cluster_sizes: Sequence[int]) -> str:
        pieces = []
        for numbers in zip(*(_NUMBER.split(_entry(each)) for each in self.captures), strict=True):
            follows_cluster = [*numbers] == [*map(str, cluster_sizes)]
            varying = "cluster_size" if follows_cluster else _picked(numbers)
            pieces.append(numbers[0] if len(set(numbers)) == 1 else f"{{{varying}}}")
        return "".join(pieces)

    def _cluster_sizes(self) -> list[Any]:
        """Along the side that the program's clusters lie along."""
        cluster = self.captures[0].key.cluster
        own = [*map(_cluster, self.captures)]
        side = cluster.index(max(cluster))
        sizes = [shape_name([*[1] * side, size]) if side else size for size in _CLUSTER_SIZES]
        if not self._has_clusters:
            common = math.gcd(*(each.key.grid[0] for each in self.captures))
            sizes = [size for size in _CLUSTER_SIZES if common % size == 0]
        return [*dict.fromkeys([*sizes, *own])]

    def _argument(self, number: int, c_type: str) -> Iterator[str]:
        name = f"arg{number + 1}"
        raws = [each.parameters[number] for each in self.captures]
        places = [at for parameter, at in self.captures[0].pointers if parameter == number]
        dtype = dtype_of_c_type(c_type.removesuffix("*"))
        if places == [0] and len(raws[0]) == 8:
            yield self._pointer(name, (number, 0), dtype, c_type)
        elif c_type.endswith("*"):
            yield _line(name, {"dtype": "uint64", "value": 0}, c_type, "null")
        elif (numbers := _numbers(raws, dtype)) is not None:
            yield _line(name, {"dtype": dtype, "value": _picked(numbers)}, c_type)
        else:
            for shape, raw in enumerate(raws, 1):
                (self.folder / f"shape-{shape}" / f"{name}.bin").write_bytes(raw)
            file = f"shape-{{shape}}/{name}.bin"
            if not places:
                yield _line(name, {"bytes": file}, c_type, _guess(raws[0]))
                return
            hint = f'to set a field, add a line such as {name}.rows = {{value = "8"}}'
            yield _line(f"{name}.bytes", file, c_type, hint)
            yield from (self._pointer(f"{name}.at_{at}", (number, at), None, "") for at in places)

    def _pointer(self, name: str, place: tuple[int, int], dtype: str | None, c_type: str) -> str:
        first = self.captures[0]
        offsets = [each.pointers[place][1] for each in self.captures]
        memory, offset = first.pointers[place]
        table = {"memory": f"shape-{{shape}}/memory-{memory + 1}.bin", "dtype": dtype}
        table |= {"offset": _picked(offsets)} if any(offsets) else {}
        later = [at for target, at in first.pointers.values() if target == memory and at > offset]
        end = min(later, default=first.memories[memory][1])
        changed = _last_changed(first, memory, offset, end)
        if changed:
            remark = f"the launch changed it, as far as byte {changed:,}"
        else:
            remark = (
                "" if "const" in c_type else "unchanged: an input, or a result that it held already"
            )
        return _line(name, table, c_type, remark)

    def _place_memories(self) -> None:
        for shape, capture in enumerate(self.captures, 1):
            (after := self.folder / f"shape-{shape}" / "after").mkdir(parents=True, exist_ok=True)
            for memory in range(len(capture.memories)):
                for when, folder in ("before", after.parent), ("after", after):
                    file = capture.file(memory, when)
                    if file.exists():
                        _link(file, folder / f"memory-{memory + 1}.bin")


def _link(file: Path, new: Path) -> None:
    """The log keeps its own until the whole run is stored."""
    new.unlink(missing_ok=True)
    with suppress(OSError):
        return os.link(file, new)
    shutil.copy(file, new)


def _line(name: str, value: Any, *remarks: str) -> str:
    remark = "; ".join(filter(None, remarks))
    return toml_line(name, value) + (f"  # {remark}" if remark else "")


def _cluster(capture: Capture) -> Any:
    name = shape_name(capture.key.cluster) if all(capture.key.cluster) else "none"
    return int(name) if name.isdecimal() else name


def _sides(shapes: Sequence[Sequence[int]]) -> Any:
    sides = [_picked(side) for side in zip(*shapes, strict=True)]
    return sides[0] if sides[1:] == [1, 1] else sides


def _numbers(raws: Sequence[bytes], dtype: str | None) -> list[Any] | None:
    """The values, if text can say them exactly."""
    if not dtype or (element := Element.named("dtype", dtype)).encoding:
        return None
    if element.dtype.itemsize != len(raws[0]):
        return None
    numbers = np.frombuffer(b"".join(raws), element.dtype)
    if not element.is_float:
        return [int(each) for each in numbers] if int(numbers.max()) < 2**63 else None
    is_modest = (abs(numbers) < 1e18).all() or (len(set(raws)) == 1 and np.isinf(numbers).all())
    return [float(str(each)) for each in numbers] if is_modest else None


def _guess(raw: bytes) -> str:
    if len(raw) > 8:
        return f"{len(raw)} bytes"
    as_float = f", {np.frombuffer(raw, f'f{len(raw)}')[0]} as a float" if len(raw) in (4, 8) else ""
    return f"{int.from_bytes(raw, 'little', signed=True)} as an integer{as_float}"


def _last_changed(capture: Capture, memory: int, start: int, end: int) -> int:
    """How many bytes from `start` it takes to cover all that the launch changed before `end`."""
    if not capture.file(memory, "after").exists():
        return 0
    before, after = (
        np.memmap(capture.file(memory, when), mode="r") for when in ("before", "after")
    )
    for at in reversed(range(start, end, _CHUNK_BYTES)):
        part = slice(at, min(at + _CHUNK_BYTES, end))
        changed = np.flatnonzero(before[part] != after[part])
        if len(changed):
            return at + int(changed[-1]) + 1 - start
    return 0
