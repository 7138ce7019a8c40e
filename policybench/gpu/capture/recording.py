"""Capture a function, and learn from plain calls of it what its graph must produce."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cupy

from policybench.gpu.bench import Bench
from policybench.gpu.capture.graph import Caller, Graph
from policybench.gpu.check import expecting, mismatch, numbers, reset
from policybench.gpu.interface import CellFailure
from policybench.kernels.own import arrays
from policybench.kernels.own.checking import Checking
from policybench.kernels.own.target import Callee
from policybench.kernels.workload import Output


@dataclass(frozen=True)
class Recording:
    graph: Graph
    outputs: Sequence[Output]

    def restore(self) -> None:
        """Leave arrays that are changed in place as they were found."""
        _reset_all([output for output in self.outputs if output.start is not None])


def record(bench: Bench, callee: Callee, checking: Checking) -> Recording:
    call = Caller(bench, callee)
    bench.card.sync()
    named = [
        replace(o, start=o.buffer.copy()) for o in _outputs(callee.outputs, "outputs", checking)
    ]
    if callee.outputs is not None and len(named) != len(list(_leaves(callee.outputs, ""))):
        raise CellFailure("capture", "outputs must be CuPy or PyTorch arrays on the GPU")
    found = list(named)
    try:
        call()  # compiles, tunes and allocates, which a capture could not
        _reset_all(named)
        first = _outputs(call(), "result", checking)
        named, first = ([expecting(o, numbers(o).copy()) for o in each] for each in (named, first))
        _reset_all(named)
        second = _outputs(call(), "result", checking)
        if problem := _first_mismatch(named):
            raise CellFailure(
                "capture",
                f"two plain calls from the same outputs disagree: {problem}. Name every array that "
                "the function changes in outputs, or loosen rtol.",
            )
        named = _poisoned_where_possible(named, call)
        graph = Graph(bench, call)
    finally:
        _reset_all(found)
    returned = _returned(first, second, _outputs(graph.result, "result", checking))
    return Recording(graph, [*named, *returned])


def _poisoned_where_possible(named: list[Output], call: Caller) -> list[Output]:
    """An array that is only written must not start from what may be the answer already.

    Only floats are tried: poison in an index or a counter could fault or hang the function.
    """
    for index, output in enumerate(list(named)):
        if output.buffer.dtype.kind == "f" or output.bfloat16:
            trial = [*named[:index], replace(output, start=None), *named[index + 1 :]]
            _reset_all(trial)
            call()
            if not _first_mismatch(trial):
                named = trial
    return named


def _returned(
    first: list[Output], second: list[Output], captured: list[Output]
) -> Iterator[Output]:
    """The returned arrays that are new in each call and come out the same each time."""
    for one, two, ours in zip(first, second, captured, strict=False):
        is_new = len({each.buffer.data.ptr for each in (one, two, ours)}) == 3
        is_alike = one.buffer.shape == two.buffer.shape == ours.buffer.shape
        if is_new and is_alike and not mismatch(replace(one, buffer=two.buffer), one.expected):
            yield replace(one, buffer=ours.buffer)


def _outputs(given: Any, name: str, checking: Checking) -> list[Output]:
    return [
        Output(held.array, None, checking.rtol, checking.atol, name=path, bfloat16=held.bfloat16)
        for path, leaf in _leaves(given, name)
        if isinstance(leaf, cupy.ndarray) or getattr(leaf, "is_cuda", False)
        for held in [arrays.on_gpu(cupy, leaf)]
    ]


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(inner, f"{name}[{key!r}]")
    else:
        yield name, value


def _reset_all(outputs: Sequence[Output]) -> None:
    for output in outputs:
        reset(output)


def _first_mismatch(outputs: Sequence[Output]) -> str | None:
    return next(filter(None, (mismatch(output, output.expected) for output in outputs)), None)
