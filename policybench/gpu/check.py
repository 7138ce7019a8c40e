"""Compare what a kernel wrote with what it should have."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import cupy

from policybench.gpu.interface import DISAGREES, CellFailure
from policybench.workloads.arrays import decoded, unmatched
from policybench.workloads.workload import Array, Comparison, Output

# Relative tolerances that allow for sums taken in another order, by float size or by encoding.
_RTOL = {2: 4e-3, 4: 1e-4, 8: 1e-9}
_ENCODED_RTOL = {"bfloat16": 2e-2, "float8_e4m3fn": 0.13, "float8_e5m2": 0.26}

# It makes no temporaries, as outputs can be large. NaN matches only NaN.
_count_wrong = cupy.ElementwiseKernel(
    "T actual, T expected, float64 rtol, float64 atol",
    "raw uint64 tally",
    """
    const double a = actual, e = expected;
    if (!(actual == expected || fabs(a - e) < atol + rtol * fabs(e) || (a != a && e != e))) {
        atomicAdd(&tally[0], 1ULL);
        atomicMax(&tally[1], (unsigned long long)i);
    }
    """,
    "policybench_count_wrong",
)
# CuPy's own sum or any of booleans takes seconds to compile, for each layout that it meets.
_count_true = cupy.ElementwiseKernel(
    "bool flag", "raw uint64 tally", "if (flag) atomicAdd(&tally[0], 1ULL);", "policybench_count"
)
_COMPILED: set[object] = set()
# A mask or a sentinel, such as -1e4, -1e9 or -FLT_MAX, is large and stands far from all the rest.
_LEAST_SENTINEL, _SENTINEL_GAP = 9e3, 100
# Bytes to fill an output with. The first makes every kind of float a NaN. As an integer it is -1,
# which kernels do write, so integers get the second.
_NAN_BYTE, _POISON_BYTE = 0xFF, 0xA5


@dataclass(frozen=True)
class Answer:
    """The outputs of one launch, which other launches of the same problem must match."""

    outputs: Sequence[Output]
    warnings: Sequence[str]
    overwritten: frozenset[str] = frozenset()
    """A function's outputs that do not depend on what they held before."""
    calls: int = 1
    """How many calls of a function make one sample."""

    def imposed_on(self, outputs: Sequence[Output]) -> list[Output]:
        """`outputs`, each expecting this answer. Raises `CellFailure` if their shapes differ."""
        right = {output.name: output for output in self.outputs if output.checked}
        by_name = {output.name: output for output in outputs if output.checked}
        for name in sorted({*right, *by_name}):
            ours, theirs = (
                _type_and_shape(each[name]) if name in each else "absent"
                for each in (by_name, right)
            )
            if ours != theirs:
                raise CellFailure(DISAGREES, f"{name} is {ours}, not {theirs}")
        return [
            replace(right[o.name], buffer=o.buffer, start=o.start) if o.checked else o
            for o in outputs
        ]


def _type_and_shape(output: Output) -> str:
    return f"{output.encoding or output.buffer.dtype}{list(output.buffer.shape)}"


class Checker:
    """Checks outputs. One with no expected value takes its first launch's result as right."""

    def __init__(self, outputs: Sequence[Output], warnings: list[str]) -> None:
        self.warnings, self._has_warned = warnings, False
        self._given_atols = {o.name for o in outputs if o.atol}
        self.outputs = [o if o.expected is None else expecting(o, o.expected) for o in outputs]
        self.in_place: list[Output] | None = None
        self.has_reference_answer = False
        """Whether what is expected came from another launch's `Answer`."""
        for output in self.outputs:  # CuPy compiles now, before the cell's time limit starts
            kind = (output.buffer.dtype, output.encoding)
            if kind not in _COMPILED:
                _count_mismatches(output, numbers(output), numbers(output))
                _COMPILED.add(kind)

    def reset(self) -> None:
        for output in self.outputs:
            reset(output)

    def note_changes(self) -> None:
        """After one launch from the start: find the arrays that it both reads and changes."""
        self.in_place = [o for o in self.outputs if o.start is not None and _changed(o)]

    def reset_in_place(self) -> None:
        for output in self.in_place or ():
            reset(output)

    def check(self, launches: Mapping[str, Callable[[], None]]) -> None:
        """Launch under each policy, from the start, and verify what it wrote."""
        wrong = self._count_in_a_batch(launches) if all(map(_is_plain, self.outputs)) else None
        for policy, launch in launches.items():
            if wrong is None or wrong[policy]:  # a batch cannot say which value was wrong
                unwritten = {} if self._has_warned else self._unwritten(launch)
                self.reset()
                launch()
                self._verify(policy, unwritten)
            if wrong and wrong[policy]:
                reason = (
                    f"under {policy}, {wrong[policy]:,} values were wrong in one of two launches"
                )
                raise CellFailure("wrong_result", reason)

    def _count_in_a_batch(self, launches: Mapping[str, Callable[[], None]]) -> dict[str, int]:
        """By policy, the wrong values. The host waits for the GPU only once."""
        tallies = cupy.zeros((len(launches), 2), cupy.uint64)
        for launch, tally in zip(launches.values(), tallies, strict=True):
            self.reset()
            launch()
            for each in self.outputs:
                _count_wrong(each.buffer, each.expected, each.rtol, each.atol, tally)
        return dict(zip(launches, tallies.get()[:, 0].tolist(), strict=True))

    def _unwritten(self, launch: Callable[[], None]) -> dict[str, int]:
        """By pure output with no reference, how many values keep either of two poisons."""
        pure = [o for o in self.outputs if o.checked and o.start is None and o.expected is None]
        if not pure:
            return {}
        self.reset()
        launch()
        kept_first = [_holds(output, _poison_of(output)) for output in pure]
        if not any(map(_count, kept_first)):
            return {}
        self.reset()
        for output in pure:
            _fill(output, _NAN_BYTE + _POISON_BYTE - _poison_of(output))
        launch()
        return {
            output.name: _count(
                kept & _holds(output, _NAN_BYTE + _POISON_BYTE - _poison_of(output))
            )
            for output, kept in zip(pure, kept_first, strict=True)
        }

    def _verify(self, policy: str, unwritten: Mapping[str, int]) -> None:
        checked = [output for output in self.outputs if output.checked]
        needs_change = not checked or any(o.expected is None or o.is_captured for o in checked)
        if needs_change and self.outputs and not any(map(_changed, checked)):
            self._require_unchecked_change(policy)
        if not self._has_warned:
            weak = (_weak_check_warning(each, unwritten.get(each.name, 0)) for each in checked)
            self.warnings += filter(None, weak)
        self.outputs = [
            expecting(o, numbers(o).copy()) if o.checked and o.expected is None else o
            for o in self.outputs
        ]
        if not self._has_warned:
            given = (o for o in self.outputs if o.checked and o.name in self._given_atols)
            self.warnings += filter(None, map(_loose_check_warning, given))
            self._has_warned = True
        for output in sorted(self.outputs, key=lambda each: not each.is_absolute):
            if output.checked and (problem := mismatch(output, output.expected)):
                cause = (
                    DISAGREES
                    if self.has_reference_answer and not output.is_absolute
                    else "wrong_result"
                )
                raise CellFailure(cause, f"under {policy}, {problem}")

    def _require_unchecked_change(self, policy: str) -> None:
        unchecked = [output for output in self.outputs if not output.checked]
        is_captured = any(output.is_captured for output in self.outputs)
        how = "give it output = true and its shape" if is_captured else "list it in outputs"
        if len(unchecked) < len(self.outputs) and not any(map(_changed, unchecked)):
            raise CellFailure(
                "wrong_result",
                f"under {policy}, the kernel changed none of its arrays "
                f"(if one held the answer already, {how})",
            )
        if not self._has_warned:
            self.warnings.append(
                "Nothing was checked, as the kernel changes no array that is. A launch that does "
                f"less work could win. If an array held the answer already, {how}."
            )


def _is_plain(output: Output) -> bool:
    """Whether a count of its wrong values is all that its check comes to."""
    is_usual = output.comparison == Comparison() and not (output.is_captured or output.encoding)
    is_known = output.checked and output.expected is not None and not output.atol
    return is_usual and is_known and output.buffer.dtype.kind != "c"


def reset(output: Output) -> None:
    """Restore an output's start, or else poison it, so that an earlier result cannot pass."""
    if output.start is None:
        _fill(output, _poison_of(output))
    else:
        cupy.copyto(output.buffer, output.start)


def _poison_of(output: Output) -> int:
    return _NAN_BYTE if output.encoding or output.buffer.dtype.kind in "fc" else _POISON_BYTE


def _repeated(output: Output, byte: int) -> int:
    """The value of `_bits` where every byte is that one."""
    return int.from_bytes(bytes([byte]) * output.buffer.real.itemsize, signed=True)


def _fill(output: Output, byte: int) -> None:
    if output.buffer.flags.c_contiguous:
        output.buffer.data.memset_async(byte, output.buffer.nbytes)
    else:
        _bits(output.buffer).fill(_repeated(output, byte))


def _holds(output: Output, byte: int) -> Array:
    return _bits(output.buffer) == _repeated(output, byte)


def numbers(output: Output) -> Array:
    return decoded(output.buffer, output.encoding)


def expecting(output: Output, expected: Array) -> Output:
    """The output with `expected` in its own type, and with its tolerances settled."""
    dtype = cupy.dtype("float32") if output.encoding else output.buffer.dtype
    expected = expected.astype(dtype, copy=False)
    rtol = output.rtol
    atol = output.atol
    if dtype.kind not in "fc":  # an index or a token is not nearly right
        rtol = 0.0
    elif rtol is None:
        rtol = _ENCODED_RTOL[output.encoding] if output.encoding else _RTOL[expected.real.itemsize]
    if atol is None:  # near zero, an error is judged against the array's usual size
        atol = rtol and rtol * _usual_size(output, expected)
    atol = atol and math.nextafter(atol, math.inf)  # so that an error of just that much passes
    return replace(output, expected=expected, rtol=rtol, atol=atol)


def _usual_size(output: Output, expected: Array) -> float:
    """The mean magnitude of the kernel's results, less sentinels and other captured memory."""
    sizes = cupy.abs(expected).astype("float64")
    sizes = cupy.where(sizes < cupy.inf, sizes, 0)
    count = expected.size
    if output.is_captured and output.start is not None:
        is_result = expected != decoded(output.start, output.encoding)
        sizes = cupy.where(is_result, sizes, 0)
        count = _count(is_result)
    while count:
        largest = float(sizes.max())
        if largest < _LEAST_SENTINEL:
            break
        others = cupy.where(sizes < 0.9 * largest, sizes, 0)
        rest = count - _count(others != sizes)
        if not rest or float(others.max()) > largest / _SENTINEL_GAP:
            break
        count = rest
        sizes = others
    return float(sizes.mean()) * sizes.size / count if count else 0


def mismatch(output: Output, expected: Array) -> str | None:
    """What is wrong with the output, if anything."""
    actual = numbers(output)
    how = output.comparison
    if how.function:
        is_right = how.function(actual.copy(), expected.copy())
        return None if is_right else f"the comparison function rejects {output.name}"
    if how.unordered:
        actual = cupy.sort(actual)
        expected = cupy.sort(expected)
    count, last = _count_mismatches(output, actual, expected).get().tolist()
    if how.unordered and 0 < how.differing * actual.size < count:
        tolerances = output.rtol or 0.0, output.atol or 0.0
        count = min(count, unmatched(actual.get(), expected.get(), *tolerances))
    if count <= how.differing * actual.size:
        return None
    got, wanted = (array.ravel()[last].item() for array in (actual, expected))
    return (
        f"{count:,} of {actual.size:,} values of {output.name} are wrong "
        f"(index {last} is {got}, not {wanted}{', once sorted' if how.unordered else ''})"
        + (f". {output.advice}" if output.advice else "")
    )


def _loose_check_warning(output: Output) -> str | None:
    if not output.atol or output.expected is None or output.comparison.function:
        return None
    sizes = cupy.abs(
        output.expected.astype("complex128" if output.expected.dtype.kind == "c" else "float64")
    )
    if _count(sizes >= output.atol) or (output.start is not None and not _changed(output)):
        return None
    return (
        f"atol = {output.atol:g} is above every value of {output.name}, so even zeros would pass. "
        "Lower it. If the order or a few values may vary, see unordered and differing."
    )


def _weak_check_warning(output: Output, unwritten: int) -> str | None:
    """A warning if an output with no reference is unwritten or NaN, and so would match itself."""
    if output.expected is not None or not (size := output.buffer.size):
        return None
    if unwritten:
        return (
            f"{unwritten:,} of the {size:,} values of {output.name} seem never to be written. "
            "Check its shape and the grid, or give it a fill."
        )
    values = numbers(output)
    if values.dtype.kind == "f" and (undefined := _count(~cupy.isfinite(values))):
        was_finite = (
            None if output.start is None else cupy.isfinite(decoded(output.start, output.encoding))
        )
        if was_finite is None or undefined > size - _count(was_finite):
            return (
                f"{undefined:,} of the {size:,} values of {output.name} come out NaN or infinite, "
                "so the check says little. Give input on which the kernel does its real work."
            )
    return None


def _count_mismatches(output: Output, actual: Array, expected: Array) -> Array:
    """The number of wrong values, and the last one's index."""
    tally = cupy.zeros(2, cupy.uint64)
    is_complex = actual.dtype.kind == "c"
    parts = [(actual.real, expected.real), (actual.imag, expected.imag)] if is_complex else []
    for sides in parts or [(actual, expected)]:
        _count_wrong(*sides, output.rtol or 0.0, output.atol or 0.0, tally)
    return tally


def _changed(output: Output) -> bool:
    start = _repeated(output, _poison_of(output)) if output.start is None else _bits(output.start)
    return _count(_bits(output.buffer) != start) > 0


def _count(flags: Array) -> int:
    return int(_count_true(flags, cupy.zeros(1, cupy.uint64)).get()[0])


def _bits(array: Array) -> Array:
    return array.real.view(f"i{array.real.itemsize}")
