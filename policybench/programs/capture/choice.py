"""Choose the saved launches that get a spec, and say why any costly one could not be captured."""

import fnmatch
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from policybench.model.launches import LaunchKey
from policybench.model.safety import LEFT_ALONE
from policybench.model.symbols import parameter_types, readable_name
from policybench.programs.intercept.captures import Capture
from policybench.workloads.arrays import dtype_of_c_type

_LEAST_SHARE = 0.05  # of the costliest shape's time
_FIRST_WORDS, _NEARBY_BYTES, _USUAL_ALIGNMENT = 64, 2**40, 16
_OBSTACLES = {
    **LEFT_ALONE,
    "preferred_cluster": "it has a preferred cluster size, which a spec cannot give",
    "host": "an argument points to host memory, which is not saved",
    "allocations": "its arguments point into over 256 allocations",
    "arguments": "its arguments could not be read",
    "no_memory": "none of its arguments points to device memory",
    "busy": "its stream did not finish its work within 10 seconds",
    "copy": "the driver would not copy its memory",
    "write": "its memory could not be written to the run's folder. Is the disk full?",
    "host_memory": "the program was out of memory",
    "launch": "the driver refused the launch itself",
}


def chosen(
    captures: Sequence[Capture],
    times_us: Mapping[tuple[LaunchKey, bool], float],
    pattern: str,
    count: int,
) -> tuple[list[Capture], list[str]]:
    """The captures, costliest first, and notes. `times_us` is by launch and `in_graph`."""
    cost: dict[LaunchKey, float] = {capture.key: 0.0 for capture in captures}
    for (key, _), time_us in times_us.items():
        if key.symbol and fnmatch.fnmatchcase(key.symbol.lower(), f"*{pattern.lower()}*"):
            cost[key] = cost.get(key, 0) + time_us
    if not cost:
        return [], [f"Nothing was captured, as no kernel's symbol contains {pattern!r}."]
    ranked = sorted(cost, key=lambda key: -cost[key])
    latest = {each.key: each for each in captures if each.obstacle}
    latest |= {each.key: each for each in captures if each.is_saved}
    found = list[Capture]()
    notes = []
    for place, key in enumerate(ranked):
        capture = latest.get(key)
        if cost[key] < _LEAST_SHARE * cost[ranked[0]] or len(found) == count:
            break
        if capture:
            obstacle = _obstacle(capture)
        elif (key, False) not in times_us:
            obstacle = "it was launched only inside a graph. Run the program without graphs"
        elif sum(each.is_saved for each in latest.values()) >= count:
            obstacle = "other shapes had cost about as much. A larger --capture-shapes keeps more"
        else:
            obstacle = (
                "it is cooperative or has over 31 attributes, or saving had used up its tenth of "
                "the program's time"
            )
        if capture and not obstacle:
            found.append(capture)
        elif place < count:
            name = readable_name(key.symbol)
            notes.append(f"{name} with {key.blocks:,} blocks was not captured, as {obstacle}.")
    return found, notes


def _obstacle(capture: Capture) -> str:
    if capture.obstacle == "limit":
        megabytes = math.ceil(sum(size for _, size in capture.memories) / 1e6)
        return f"it points to {megabytes:,} MB. To allow that, add --capture-limit {megabytes}"
    if capture.obstacle:
        return _OBSTACLES.get(capture.obstacle, capture.obstacle).rstrip(".?")
    return next(_pointers_leading_outside(capture), "")


def _pointers_leading_outside(capture: Capture) -> Iterator[str]:
    types = parameter_types(capture.key.symbol, len(capture.parameters))
    for number, (c_type, raw) in enumerate(zip(types, capture.parameters, strict=True)):
        if c_type.endswith("*") and any(raw) and (number, 0) not in capture.pointers:
            yield f"argument {number + 1} points outside every device allocation"
    starts = np.array([start for start, _ in capture.memories], np.int64)
    for (number, _), (memory, offset) in capture.pointers.items():
        dtype = dtype_of_c_type(types[number].removesuffix("*"))
        if dtype and dtype not in ("int64", "uint64", "int8", "uint8"):
            continue
        count = min(_FIRST_WORDS, (capture.memories[memory][1] - offset) // 8)
        words = np.fromfile(capture.file(memory, "before"), np.int64, count, offset=offset)
        is_address = (words >= 2**32) & (abs(words[:, None] - starts) < _NEARBY_BYTES).any(axis=1)
        # A pointer of unknown type may be to pairs of small integers, one of which looks like this.
        is_address[1:] &= bool(dtype) | (words[1:] % _USUAL_ALIGNMENT == 0)
        if is_address.any() or types[number].endswith("**"):
            yield f"argument {number + 1} points to further pointers, which are not followed"
