"""A cell of a compiled kernel, ready to be checked, timed and traced under each policy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import cupy
from cuda.bindings import driver

from policybench.gpu.bench import Bench
from policybench.gpu.calls import checked, reporting_faults
from policybench.gpu.check import Answer, Checker
from policybench.gpu.interface import CellFailure, Facts, Traces
from policybench.gpu.kernels.fit import Fit
from policybench.gpu.launch.kernel import Function
from policybench.gpu.launch.launcher import Encoder, Launcher
from policybench.gpu.timing.neighbour import TimerBesideNeighbour
from policybench.gpu.timing.timer import Enqueue, Timer, TracedLaunch, run_traced
from policybench.model.cells import Cell
from policybench.model.policies import Topology
from policybench.model.values import shape_name
from policybench.workloads.workload import Geometry, Inputs, Kernel, Unlaunchable


@dataclass(frozen=True)
class CudaTrial:
    facts: Facts
    resident_clusters: Mapping[str, int]
    launches: Mapping[str, Enqueue]
    checker: Checker
    before_each: Sequence[Enqueue]
    timer: Timer | TimerBesideNeighbour
    stream: Any
    """The stream as a CuPy object, so that checks and resets queue with the launches."""
    topology: Topology | None
    owned: object
    """Keeps alive the memory that the launches point into."""
    traced: Mapping[str, TracedLaunch] = field(default_factory=dict)
    other: "CudaTrial | None" = None
    """The version that it takes turns with."""

    expects_a_tie = False

    @property
    def warnings(self) -> list[str]:
        return self.checker.warnings

    @property
    def held_sms(self) -> Sequence[list[int]]:
        return self.timer.held_sms

    def check(self, *policies: str) -> None:
        if not policies:
            return
        with reporting_faults(), self.stream:
            self.checker.check({policy: self.launches[policy] for policy in policies})
            checked(driver.cuCtxSynchronize())  # a kernel with nothing to verify can still fault

    def answer(self) -> Answer:
        return Answer(self.checker.outputs, self.warnings)

    def expect_answer(self, answer: Answer) -> None:
        self.checker.outputs = answer.imposed_on(self.checker.outputs)
        self.checker.has_reference_answer = True
        self.warnings.extend(answer.warnings)

    def beside(self, other: "CudaTrial", arms: Mapping[str, str]) -> "CudaTrial":
        return replace(
            self,
            launches={**self.launches, **{arm: other.launches[p] for arm, p in arms.items()}},
            before_each=[*self.before_each, *other.before_each],
            other=other,
        )

    def time(self, rounds: Sequence[Sequence[str]]) -> list[list[float] | None]:
        launches = [[self.launches[policy] for policy in order] for order in rounds]
        with reporting_faults(), self.stream:
            self._learn_what_to_reset(next(iter(self.launches)))
            return self.timer.time(launches, self.before_each)

    def time_in_place(self, rounds: Sequence[Sequence[str]]) -> None:
        return None

    def trace(self, rounds: Sequence[Sequence[str]]) -> Traces | None:
        if not self.traced:
            return None
        launches = [[self.traced[policy] for policy in order] for order in rounds]
        with reporting_faults(), self.stream:
            self._learn_what_to_reset(rounds[0][0])
            return run_traced(self.timer, launches, self.facts.blocks or 0, self.before_each)

    def profile(self, policy: str) -> None:
        with reporting_faults(), self.stream:
            self.checker.reset()
            self.timer.prepare(self.before_each)
            with profiled():
                self.launches[policy]()

    def _learn_what_to_reset(self, policy: str) -> None:
        if self.other:
            self.other._learn_what_to_reset(next(iter(self.other.launches)))
        if self.before_each and self.checker.in_place is None:
            self.checker.reset()
            self.launches[policy]()
            self.checker.note_changes()


@contextmanager
def profiled() -> Iterator[None]:
    checked(driver.cuCtxSynchronize())
    checked(driver.cuProfilerStart())
    yield
    checked(driver.cuCtxSynchronize())
    checked(driver.cuProfilerStop())


def stage_kernel(
    bench: Bench,
    cell: Cell,
    workload: Kernel,
    builds: Sequence[Function],
    inputs: Inputs,
    policies: Sequence[str],
) -> CudaTrial:
    """`builds` has the timed build of the kernel, and then its traced build if there is one."""
    lane = bench.lane(cell["sms"])
    function = builds[0]
    sm_count = lane.sm_count
    fit = Fit.of(bench, cell, workload, function, policies)
    layout = fit.layout
    dynamic_bytes = fit.dynamic_bytes
    occupancy = fit.occupancy
    blocks = fit.blocks
    clusters = math.prod(blocks) // cell.cluster_size
    geometry = Geometry(clusters, cell.cluster_size, cell["block_size"], sm_count, occupancy)
    binding = workload.bind(cell, geometry, inputs, function.binary)
    encode = Encoder({**{each.name: each.buffer for each in binding.outputs}, **binding.addresses})
    args = [encode(value) for value in binding.args]
    # The driver would read past a short argument without complaint.
    given = tuple(map(len, args))
    if given != (taken := function.binary.parameter_bytes):
        raise CellFailure("arguments", f"the kernel takes arguments of {taken} bytes, not {given}")
    traced_builds = [
        each for each in builds[1:] if _fits_like_timed_build(each, bench, cell, workload, fit)
    ]
    for symbol, value in binding.variables.items():
        for build in (function, *traced_builds):
            build.set_variable(symbol, encode(value))

    def launcher(policy: str) -> Enqueue:
        if cell["launch"] == "stream":
            return Launcher(function.handle, fit.configs[policy], args)
        builder = lane.stream.create_graph_builder().begin_building()
        Launcher(function.handle, fit.configure(policy, builder.stream.handle), args)()
        return partial(builder.end_building().complete().launch, lane.stream)

    traced = {
        policy: Launcher(traced_build.handle, fit.configs[policy], [*args, bytes(8)]).with_last
        for traced_build in traced_builds
        for policy in policies
    }
    checker = Checker(binding.outputs, list(workload.build_warnings(function.binary)))
    timer = lane.timer_for(cell, cell.cluster_size, checker.warnings)
    if lane.stream is not bench.stream:
        bench.stream.sync()  # the input was made on this stream
    return CudaTrial(
        facts=Facts(
            blocks=geometry.blocks,
            occupancy=occupancy,
            shared_bytes=function.static_shared_bytes + dynamic_bytes,
            dynamic_shared_bytes=dynamic_bytes,
            registers=function.kernel.attributes.num_regs,
            spill_bytes=function.kernel.attributes.local_size_bytes,
            work=binding.work,
            grid_shape=shape_name(blocks),
            block_shape=shape_name(layout.block),
            symbol=function.binary.symbol,
            sm_count=sm_count,
        ),
        resident_clusters=fit.resident,
        launches={policy: launcher(policy) for policy in policies},
        checker=checker,
        before_each=[checker.reset_in_place] if binding.reset else [],
        timer=timer,
        stream=cupy.cuda.Stream.from_external(lane.stream),
        topology=lane.topology if cell["neighbour"] != "none" else None,
        owned=(binding, encode),
        traced=traced,
    )


def _fits_like_timed_build(
    traced_build: Function, bench: Bench, cell: Cell, workload: Kernel, timed: Fit
) -> bool:
    """Whether the traced build fits the GPU as the timed one does. If not, its traces mislead."""
    try:
        traced_fit = Fit.of(bench, cell, workload, traced_build, list(timed.configs))
    except Unlaunchable:
        return False
    return (traced_fit.dynamic_bytes, traced_fit.resident) == (timed.dynamic_bytes, timed.resident)
