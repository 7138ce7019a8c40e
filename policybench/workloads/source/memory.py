"""A captured launch's memory: whole allocations, each cut into the arrays that point into it."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from policybench.errors import UsageError
from policybench.model.arithmetic import Names
from policybench.workloads import arrays
from policybench.workloads.source.arguments import Pointer
from policybench.workloads.user_code import Checking
from policybench.workloads.workload import Array, Inputs, Output

_ADVICE = (
    "In the spec that is {key}. If it is scratch space, give it check = false. "
    "If its order or a few of its values may vary, see unordered and differing"
)

Piece = tuple[str, Pointer, int, int]
"""An array's name and pointer, and where in its memory it starts and ends."""


def pieces(pointers: Mapping[str, Pointer], names: Names) -> dict[Path, list[Piece]]:
    """By memory. With no shape, an array goes on to the next one, or to the memory's end."""
    found: dict[Path, list[Piece]] = {}
    by_start = sorted(pointers.items(), key=lambda each: each[1].start(names))
    for path in dict.fromkeys(pointer.file.path(names) for pointer in pointers.values()):
        of_file = [(name, each) for name, each in by_start if each.file.path(names) == path]
        size = path.stat().st_size
        starts = [each.start(names) for _, each in of_file]
        for (name, pointer), start in zip(of_file, starts, strict=True):
            itemsize = pointer.element(names).dtype.itemsize
            shape = pointer.sizes(names)
            end = min((each for each in starts if each > start), default=size)
            end = start + math.prod(shape) * itemsize if shape else end - (end - start) % itemsize
            if not start <= end <= size:
                raise UsageError(
                    f"{pointer.key}: that leads outside {path.name}, which has {size:,} bytes. "
                    "Check its offset and its shape."
                )
            found.setdefault(path, []).append((name, pointer, start, end))
    return found


def bind_memory(
    pointers: Mapping[str, Pointer],
    names: Names,
    inputs: Inputs,
    results: Path | None,
    checking: Checking,
) -> tuple[dict[str, Array], list[Output]]:
    """Each pointer's address, as an array that starts there, and outputs that cover all memory."""
    addresses = dict[str, Array]()
    outputs = []
    for path, file_pieces in pieces(pointers, names).items():
        before = after = inputs.once(path, partial(_uploaded, inputs, path))
        if results and (changed := results / path.name).exists():
            if changed.stat().st_size != before.size:
                raise UsageError(f"{changed} is not as long as {path}. Copy the capture again.")
            after = inputs.once(changed, partial(_uploaded, inputs, changed))
        buffer = inputs.copy_of(str(path), before)
        addresses |= {name: buffer[start:] for name, _, start, _ in file_pieces}
        for name, pointer, start, end in _with_gaps(path, file_pieces, buffer.size):
            element = pointer.element(names)
            shape = pointer.sizes(names) or (-1,)
            view, first, last = (
                each[start:end].view(element.dtype).reshape(shape)
                for each in (buffer, before, after)
            )
            outputs.append(
                Output(
                    buffer=view,
                    expected=arrays.decoded(last, element.encoding) if results else None,
                    rtol=checking.rtol,
                    atol=checking.atol,
                    start=None if pointer.is_output else first,
                    name=name,
                    encoding=element.encoding,
                    checked=pointer.check,
                    is_absolute=bool(results),
                    comparison=pointer.comparison,
                    is_captured=True,
                    advice=_ADVICE.format(key=pointer.key.partition(".args.")[2]),
                )
            )
    # Arrays may overlap, and one that is erased must not then be restored by another.
    return addresses, sorted(outputs, key=lambda each: each.start is None)


def _with_gaps(path: Path, file_pieces: list[Piece], size: int) -> Iterator[Piece]:
    """Of arrays with one start, the one that the spec says most about. Gaps are plain bytes."""
    reached = 0
    pointer = file_pieces[0][1]
    for start, alike in itertools.groupby(file_pieces, lambda piece: piece[2]):
        piece = max(alike, key=lambda each: each[1].detail)
        if reached < start:
            yield f"{path.name} from byte {reached:,}", _plain(pointer), reached, start
        if start < piece[3]:
            yield piece
        reached = max(reached, piece[3])
        pointer = piece[1]
    if reached < size:
        yield f"{path.name} from byte {reached:,}", _plain(pointer), reached, size


def _plain(before: Pointer) -> Pointer:
    return replace(Pointer(before.key, before.file), check=before.check)


def _uploaded(inputs: Inputs, path: Path) -> Array:
    return inputs.xp.asarray(np.fromfile(path, np.uint8))
