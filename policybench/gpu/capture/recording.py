"""A user's function as a graph, with what it must produce and what it changes.

The function is called twice and then captured. Every call starts from the state that the user
left, so one that advances a cache or trains a model never gets further than a single step.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import cupy
from cuda.bindings import driver

from policybench.gpu.bench import Bench, Lane, green_context_of
from policybench.gpu.calls import checked
from policybench.gpu.capture import nodes
from policybench.gpu.capture.caller import Caller, Captured
from policybench.gpu.capture.given import handles_of
from policybench.gpu.capture.graph import Executable, Graph, Replay
from policybench.gpu.capture.memory import Region
from policybench.gpu.capture.outputs import named_outputs, returned_outputs
from policybench.gpu.capture.state import State
from policybench.gpu.check import expecting, mismatch, numbers
from policybench.gpu.interface import CellFailure
from policybench.gpu.timing.timer import Enqueue
from policybench.workloads.function import Callee, is_collective
from policybench.workloads.user_code import Checking
from policybench.workloads.workload import Array, Output


class Recording:
    def __init__(self, bench: Bench, callee: Callee, checking: Checking, sms: int | None) -> None:
        self._bench = bench
        self._checking = checking
        self._pool = cupy.cuda.MemoryPool()
        named_at = [o.buffer.data.ptr for o in named_outputs(callee.outputs, checking)]
        self.outputs: list[Output] = []
        self.overwritten: frozenset[str] = frozenset()
        """The outputs that must come out right whatever they held before."""
        self._results: list[tuple[Array, Array]] = []
        self._written: list[Enqueue] = []
        self.rewind: list[Enqueue] = []
        """The steps that must precede each launch."""
        self.step_us = math.inf
        """Roughly what a launch takes: the least that the host has waited for one."""
        self._is_given = not callable(callee.fn)
        self.warnings: list[str] = []
        caller = Caller(bench, callee, sms)
        # In a green context, only its own stream stays on its SMs.
        self.lane = (
            Lane(bench, caller.stream) if green_context_of(caller.stream) else bench.lane(None)
        )
        self.stream = self.lane.stream
        self._state = State(bench, named_at)
        # Only now, or the state would take our view of a bfloat16 array for one of integers.
        self._named = named_outputs(callee.outputs, checking)
        try:
            plain = [] if self._is_given else self._warm_up(caller)
            self._captured = _given(callee.fn) if self._is_given else caller.capture()
            self._state.restore()
            self._inspect_graph()
            self._find_effects(plain)
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                self.close()
            raise

    def check(self, executable: Executable) -> str | None:
        """Launch it from the user's state. Returns what is wrong with its outputs, if anything."""
        overwritten = [output for output in self.outputs if output.name in self.overwritten]
        return self._problem_after_scrambling(executable, overwritten)

    def find_overwritten(self) -> frozenset[str]:
        """The outputs that can be scrambled before a launch, and still come out right.

        This can hand the function a wrong index, so it is not for the user's own process.
        """
        executable = self.graph.instantiate({})
        names = set()
        for output in self.outputs:
            with self._private_pool():
                before = output.buffer.copy()
            if not self._problem_after_scrambling(executable, [output]):
                names.add(output.name)
            cupy.copyto(output.buffer, before)
            self._bench.stream.sync()
            self._state.restore()
        return frozenset(names)

    def replay(self, policies: Mapping[str, str]) -> Replay:
        torch_graph = self._captured.torch_graph
        if torch_graph and (self._is_given or self._state.draws_random_numbers):
            Graph(self._captured.handle, self._bench.most_blocks_per_sm).set_policies(policies)
            torch_graph.instantiate()
        else:
            torch_graph = None
        in_force = self.graph.set_policies(policies)
        executable = Executable(self.graph.handle)
        result = self._captured.result
        index = self._bench.gpu.index
        return Replay(in_force, result, executable, torch_graph, index, self._captured)

    def close(self) -> None:
        """Put the user's state back. Outputs that are only written are left with the result."""
        try:
            self._state.restore()
            for buffer, result in self._results:
                cupy.copyto(buffer, result)
            self._bench.stream.sync()
        finally:
            self._state.forget()
            for held in (self._named, self._results, self.outputs, self._written, self.rewind):
                held.clear()
            self._pool.free_all_blocks()

    def _problem_after_scrambling(
        self, executable: Executable, outputs: Sequence[Output]
    ) -> str | None:
        """Recycled memory may hold the answer, which would pass a launch that writes nothing."""
        for step in self._written:
            step()
        checked(driver.cuStreamSynchronize(self.stream.handle))
        with self._private_pool():
            for output in outputs:
                cupy.copyto(output.buffer, cupy.roll(output.buffer, 1))
        self._step(executable, [])
        with self._private_pool():
            return next(filter(None, (mismatch(o, o.expected) for o in self.outputs)), None)

    def _warm_up(self, caller: Caller) -> list[Output]:
        """The first call compiles, tunes and allocates. Returns the outputs of the second."""
        state = self._state
        returned_outputs(caller.call(), self._checking)
        after_first = state.copies_of_changes()
        state.restore()
        state.save_new_arrays()
        plain = self._snapshot(
            [*self._named, *returned_outputs(caller.call_again(), self._checking)]
        )
        # What only the first call wrote is one-time set-up, which later calls depend on.
        changed_again = set(state.changed())
        one_time_setup = [copy for copy in after_first if copy.region not in changed_again]
        state.start_from(one_time_setup)
        state.restore()
        flags = ", ".join(sorted(state.flags_put_back))
        if flags:
            self.warnings.append(
                f"Each call changes {flags}, which is put back. If that marks a one-time set-up, "
                "the set-up is measured too: call the function once before you measure it."
            )
        plain = [replace(each, buffer=None) for each in plain]  # lets the call's arrays go
        state.save_new_arrays()
        return [] if one_time_setup or state.draws_random_numbers else plain

    def _inspect_graph(self) -> None:
        captured, state = self._captured, self._state
        self.graph = graph = Graph.copy_of(captured.handle, self._bench.most_blocks_per_sm)
        # A collective's buffers are shared with other ranks, and must never be put back.
        shared = [label for label, each in graph.launches.items() if is_collective(each)]
        skipped = {int(node.handle) for label in shared for node in graph.nodes[label]}
        pointers = nodes.pointers(graph.handle, skipped)
        captured.kept.append(state.owners(pointers))
        if not self._is_given and (dropped := state.dropped(pointers)):
            self.warnings.append(
                f"Each call replaces {len(dropped):,} of the function's arrays with new ones, as a "
                "growing cache does. That cannot be undone: they are three calls further on, and "
                "graph() repeats the third. Pass a function that works in place, or on a copy."
            )
        self._foreign = state.save_targets(pointers, captured.temporaries)

    def _find_effects(self, plain: Sequence[Output]) -> None:
        state = self._state
        executable = self.graph.instantiate({})
        self._step(executable, [])
        written = state.changed()
        state.require_copies(written)
        self._written = state.restoring(written, self.stream)
        if not self._is_given and set(written) & set(self._foreign):
            self.warnings.append(
                "The function changes pinned memory, or another library's. That was found only "
                "in its graph, so it keeps the changes of the two calls before the capture."
            )
        outputs = self._snapshot(
            [*self._named, *returned_outputs(self._captured.result, self._checking)]
        )
        self._step(executable, self._written)
        with self._private_pool():
            self.outputs = self._repeatable_outputs(outputs)
            self._warn_if_unlike_plain_call(plain)
        if not self._checking.reset:
            written = self._regions_to_restore(executable, written)
        self.rewind = state.restoring(written, self.stream)
        self._keep_results(executable)

    def _repeatable_outputs(self, outputs: list[Output]) -> list[Output]:
        problems = [mismatch(output, output.expected) for output in outputs]
        problem = next(filter(None, problems[: len(self._named)]), None)
        if problem:
            raise CellFailure(
                "capture",
                f"two launches from the same state disagree: {problem}. Loosen rtol or atol, or "
                "leave that array out of outputs.",
            )
        varying = [each.name for each, problem in zip(outputs, problems, strict=True) if problem]
        if varying:
            self.warnings.append(
                f"Not checked, as two launches from the same state disagree: {', '.join(varying)}."
            )
        return [output for output in outputs if output.name not in varying]

    def _warn_if_unlike_plain_call(self, plain: Sequence[Output]) -> None:
        expected = {output.name: output for output in plain}
        for output in self.outputs:
            other = expected.get(output.name)
            is_alike = other and _layout(other.expected) == _layout(output.expected)
            if other and is_alike and (problem := mismatch(output, other.expected)):
                self.warnings.append(
                    "The verdicts are on the path that the function takes under capture, which is "
                    f"not that of a plain call: {problem.replace('are wrong', 'differ')}."
                )
                return

    def _regions_to_restore(self, executable: Executable, written: list[Region]) -> list[Region]:
        """The regions to restore before each launch, so that every launch does the same work.

        Restoring disturbs the cache, so floats are left out if a second step does not change them.
        Integers are always restored, because a second step could take an index out of its array.
        """
        integers = [region for region in written if not region.is_float]
        before = self._state.digests()
        self._step(executable, self._state.restoring(integers, self.stream))
        moved = [r for r, now in self._state.digests().items() if r.is_float and now != before[r]]
        self._state.require_copies(moved)
        evolving = list(dict.fromkeys([*written, *moved]))
        self._written = self._state.restoring(evolving, self.stream)
        return evolving if moved else integers

    def _keep_results(self, executable: Executable) -> None:
        """Save the result of each named output that the function writes but does not read.

        Such an output comes out the same when it starts from its own values, rotated by one.
        """
        for output in self.outputs[: len(self._named)]:
            if output.encoding or output.buffer.dtype.kind in "fc":
                self._step(executable, self._written)
                with self._private_pool():
                    result = output.buffer.copy()
                    self._state.restore()
                    cupy.copyto(output.buffer, cupy.roll(result, 1))
                    self._bench.stream.sync()
                    self._step(executable, [])
                    if not mismatch(output, output.expected):
                        self._results.append((output.buffer, result))
                        self.overwritten |= {output.name}
                self._state.restore()

    def _step(self, executable: Executable, before: Sequence[Enqueue]) -> None:
        """Launch once and wait."""
        for step in before:
            step()
        began_s = time.perf_counter()
        executable.launch(self.stream.handle)
        checked(driver.cuStreamSynchronize(self.stream.handle))
        self.step_us = min(self.step_us, (time.perf_counter() - began_s) * 1e6)

    def _snapshot(self, outputs: Sequence[Output]) -> list[Output]:
        with self._private_pool():
            return [expecting(output, numbers(output).copy()) for output in outputs]

    @contextmanager
    def _private_pool(self) -> Iterator[None]:
        """Allocate from our pool. In CuPy's, our arrays could share an allocation with a user's."""
        with cupy.cuda.using_allocator(self._pool.malloc):
            yield
        self._bench.stream.sync()


def _layout(array: Array) -> tuple[Any, ...]:
    return array.shape, array.dtype


def _given(graph: Any) -> Captured:
    handle, torch_graph = handles_of(graph)
    nodes.require_copyable(handle)
    return Captured(handle, torch_graph=torch_graph, kept=[graph])
