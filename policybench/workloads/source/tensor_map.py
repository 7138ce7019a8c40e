"""A TMA tensor map, as a spec describes it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from policybench.errors import UsageError
from policybench.model import arithmetic, values
from policybench.model.arithmetic import Names
from policybench.workloads.arrays import Element

BYTES = 128
ALIGNMENTS = 128, 64  # in the headers of CUDA 13, and of CUDA 12
_KEYS = ("box", "shape", "strides", "steps", "swizzle", "interleave", "l2_promotion", "nan_fill")
_SPANS = {"swizzle": (32, 64, 128), "interleave": (16, 32), "l2_promotion": (64, 128, 256)}


@dataclass(frozen=True)
class TensorMap:
    """Sizes go outermost first, as an array's shape does. A span of 0 bytes means none."""

    element: Element
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    """The stride of each dimension but the innermost."""
    box: tuple[int, ...]
    steps: tuple[int, ...]
    swizzle: int
    interleave: int
    l2_promotion: int
    nan_fill: bool


def parse_settings(key: str, given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping) or "box" not in (table := values.table(key, given, _KEYS)):
        raise values.rejected(key, given, "a table such as {box = [128, 64], swizzle = 128}")
    return table


def resolve(
    key: str,
    settings: Mapping[str, Any],
    names: Names,
    element: Element,
    array_shape: tuple[int, ...],
) -> TensorMap:
    """The checked map for an array. The driver's own error would not say what is wrong."""

    def sizes(name: str, default: tuple[int, ...]) -> tuple[int, ...]:
        return arithmetic.counts(f"{key}.{name}", settings.get(name, default), names)

    shape = sizes("shape", array_shape)
    itemsize = element.dtype.itemsize
    box = sizes("box", ())
    steps = sizes("steps", (1,) * len(shape))
    strides = sizes("strides", tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))
    spans = {name: _span(f"{key}.{name}", settings.get(name, 0), names, name) for name in _SPANS}
    if not 1 <= len(shape) <= 5 or {len(box), len(steps), len(strides)} != {len(shape)}:
        raise UsageError(
            f"{key}: the shape is {list(shape)}. A map has 1 to 5 dimensions, and its box, strides "
            "and steps have a size for each."
        )
    row_bytes = box[-1] * itemsize
    plain = not spans["interleave"]
    last_offset = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    for is_broken, rule in (
        (max(box) > 256, "each side of the box is at most 256"),
        (max(steps) > 8, "each step is at most 8"),
        (strides[-1] != 1, "the last stride is 1"),
        (any(s * itemsize % 16 for s in strides[:-1]), "rows are a multiple of 16 bytes apart"),
        (plain and row_bytes % 16, "the box's last side is a multiple of 16 bytes"),
        (plain and 0 < spans["swizzle"] < row_bytes, "the box's last side fits in the swizzle"),
        (last_offset >= math.prod(array_shape), "the shape and strides stay inside the array"),
    ):
        if is_broken:
            raise UsageError(
                f"{key}: make sure that {rule}. Sizes go outermost first: the shape is "
                f"{list(shape)} and the box {list(box)}, in {element}."
            )
    nan_fill = values.flag(f"{key}.nan_fill", settings.get("nan_fill", False))
    strides_bytes = tuple(stride * itemsize for stride in strides[:-1])
    return TensorMap(element, shape, strides_bytes, box, steps, nan_fill=nan_fill, **spans)


def _span(key: str, given: object, names: Names, name: str) -> int:
    """A span in bytes, from a value such as 128, "128B" or "none"."""
    word = values.normal(given)
    digits = "0" if word == "none" else word.removesuffix("b")
    span = int(digits) if digits.isdecimal() else arithmetic.count(key, given, names, low=0)
    if span and span not in _SPANS[name]:
        raise values.rejected(key, given, f"0 or {', '.join(map(str, _SPANS[name]))} (bytes)")
    return span
