"""A cell of a captured function: the whole graph, with one kernel's policy changed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

from cuda.bindings import driver

from policybench.gpu.calls import checked, reporting_faults
from policybench.gpu.capture import nodes
from policybench.gpu.capture.graph import Graph, Stopwatch
from policybench.gpu.capture.recording import Recording
from policybench.gpu.check import Answer
from policybench.gpu.interface import DISAGREES, CellFailure, Facts
from policybench.gpu.kernels.trial import profiled
from policybench.gpu.timing.neighbour import TimerBesideNeighbour
from policybench.gpu.timing.timer import Enqueue, Timer
from policybench.model.cells import Cell
from policybench.model.policies import UNSET, Topology
from policybench.model.safety import LEFT_ALONE
from policybench.workloads.function import ALL, Target, cell_of
from policybench.workloads.workload import Unlaunchable

_ATTEMPTS = 5
_LONG_STEP_US = 1000  # beside this, what a graph's first launch costs extra is nothing
_CHAIN_US, _MOST_CALLS = 500, 8


@dataclass
class GraphTrial:
    """Each sample is of an executable of its own.

    Executables of one graph differ by up to 2%. With one for each arm, that would pass for an
    effect of the policy. This way it is part of the scatter, in the control too.

    A graph takes 2 us to start, which would hide part of a short function's gain. So launches that
    are held against a reference are timed as a chain of calls, as long as the reference's.
    """

    recording: Recording
    labels: Sequence[str]
    timer: Timer | TimerBesideNeighbour
    topology: Topology | None
    facts: Facts
    resident_clusters: dict[str, int]
    times_in_place: bool
    warnings: list[str]
    is_undisturbed: bool
    """Whether no flush or neighbour has to precede each call."""
    has_reference_answer: bool = False
    calls: int = 1

    @property
    def held_sms(self) -> Sequence[list[int]]:
        return self.timer.held_sms

    @property
    def expects_a_tie(self) -> bool:
        return all(self.recording.graph.launches[label].occupancy == 1 for label in self.labels)

    def check(self, *policies: str) -> None:
        for policy in policies:
            self._check_one(policy)

    def _check_one(self, policy: str) -> None:
        with reporting_faults():
            executable = self.recording.graph.instantiate(self._policies(policy))
            problem = self.recording.check(executable)
            if problem:
                cause = DISAGREES if self.has_reference_answer else "wrong_result"
                raise CellFailure(cause, f"under {policy}, {problem}")

    def answer(self) -> Answer:
        with reporting_faults():
            overwritten = self.recording.find_overwritten()
        calls = min(math.ceil(_CHAIN_US / self.recording.step_us), self._most_calls)
        return Answer(list(self.recording.outputs), self.warnings, overwritten, calls)

    def expect_answer(self, answer: Answer) -> None:
        if not answer.outputs:
            raise CellFailure(DISAGREES, "the function has no outputs that repeat, to compare")
        self.recording.outputs = answer.imposed_on(self.recording.outputs)
        self.recording.overwritten = answer.overwritten
        self.has_reference_answer = True
        self.calls = min(answer.calls, self._most_calls)

    def beside(self, other: object, arms: Mapping[str, str]) -> Self:
        raise CellFailure("capture", "two functions cannot be timed in one process")

    def time(self, rounds: Sequence[Sequence[str]]) -> list[list[float] | None]:
        with reporting_faults():
            return [self._time(self._ready(self.recording.graph, order)) for order in rounds]

    def time_in_place(self, rounds: Sequence[Sequence[str]]) -> list[list[float]] | None:
        stopwatch = self._stopwatch
        if not stopwatch:
            return None

        def elapsed_us(launch: Enqueue, like_round: int) -> float:
            if not any(self._time([launch], like_round) for _ in range(_ATTEMPTS)):
                raise CellFailure("lost", "a kernel could not be timed in place without a stall")
            return stopwatch.elapsed_us()

        with reporting_faults():  # these are the rounds that have just been timed whole
            return [
                [elapsed_us(launch, number) for launch in self._ready(stopwatch.graph, order)]
                for number, order in enumerate(rounds, -len(rounds))
            ]

    def trace(self, rounds: Sequence[Sequence[str]]) -> None:
        return None

    def profile(self, policy: str) -> None:
        with reporting_faults():
            (launch,) = self._ready(self.recording.graph, [policy])
            self.timer.prepare(self.recording.rewind)
            with profiled():
                launch()

    @cached_property
    def _stopwatch(self) -> Stopwatch | None:
        """None if the whole graph's time decides.

        It does if the kernels are all that the graph holds. It also does if they can overlap other
        work, as a kernel may then finish sooner at its neighbour's cost.
        """
        graph = self.recording.graph
        node_count = sum(len(graph.nodes[label]) for label in self.labels)
        is_a_part = self.times_in_place and node_count < nodes.count_work(graph.handle)
        if not is_a_part or not all(map(graph.runs_alone, self.labels)):
            return None
        return Stopwatch(graph, self.labels)

    @property
    def _most_calls(self) -> int:
        return _MOST_CALLS if self.is_undisturbed and not self.recording.rewind else 1

    def _policies(self, policy: str) -> dict[str, str]:
        return {} if policy == UNSET else dict.fromkeys(self.labels, policy)

    def _ready(self, graph: Graph, order: Sequence[str]) -> list[Enqueue]:
        """Made in the round's order, so that no arm always gets the same memory from the driver."""
        stream = self.recording.stream.handle
        launches = list[Enqueue]()
        for policy in order:
            executable = graph.instantiate(self._policies(policy), self.calls)
            launches.append(partial(executable.launch, stream))
            if self.recording.step_us > _LONG_STEP_US:
                checked(driver.cuGraphUpload(executable.handle, stream))
            else:
                for step in (*self.recording.rewind, launches[-1]):
                    step()
        self.recording.stream.sync()
        return launches

    def _time(self, launches: list[Enqueue], like_round: int | None = None) -> list[float] | None:
        times_us = self.timer.time([launches], self.recording.rewind, True, like_round)[0]
        return times_us and [round(each / self.calls, 3) for each in times_us]


def stage_recording(
    cell: Cell, target: Target, recording: Recording, policies: Sequence[str]
) -> GraphTrial:
    graph, label = recording.graph, cell.node
    labels = [name for name, launch in graph.launches.items() if launch.cluster]
    facts = Facts()
    resident = {}
    if label != ALL:
        labels = [label]
        launch = graph.launches.get(label)
        if launch is None or cell_of(cell, launch) != replace(cell, index=0):
            raise CellFailure(
                "capture",
                f"this process launches {label} in another shape, or not at all. "
                "If the function tunes itself, pin its configuration.",
            )
        facts = nodes.facts(graph.nodes[label][0], launch)
        resident = {} if launch.left_alone else _resident(recording, label, policies)
    reasons = {name: _why_left_alone(recording, target, name, policies) for name in labels}
    if labels and all(reasons.values()) and not target.is_tuned:
        raise Unlaunchable(f"{labels[0]} is left alone, as {reasons[labels[0]]}")
    changed = [name for name in labels if not reasons[name]]
    lane = recording.lane
    warnings = list(recording.warnings)
    largest = max((math.prod(k.cluster or ()) for k in graph.launches.values()), default=1)
    return GraphTrial(
        recording=recording,
        labels=changed,
        timer=lane.timer_for(cell, largest, warnings),
        topology=lane.topology if cell["neighbour"] != "none" else None,
        facts=replace(
            facts, sm_count=lane.sm_count, work=target.work.of(target.name, dict(cell.params))
        ),
        resident_clusters=resident,
        times_in_place=bool(changed) and len(policies) > 1 and not target.is_tuned,
        warnings=warnings,
        is_undisturbed=cell["l2"] == "warm" and cell["neighbour"] == "none",
    )


def _resident(recording: Recording, label: str, policies: Sequence[str]) -> dict[str, int]:
    node = recording.graph.nodes[label][0]
    present = recording.graph.launches[label].policy
    counts = {
        policy: nodes.resident_clusters(
            node, present if policy == UNSET else policy, recording.stream.handle
        )
        for policy in policies
    }
    return {policy: count for policy, count in counts.items() if count is not None}


def _why_left_alone(
    recording: Recording, target: Target, label: str, policies: Sequence[str]
) -> str:
    graph = recording.graph
    others = [policy for policy in policies if policy != UNSET]
    node = graph.nodes[label][0]
    launch = graph.launches[label]
    stream = recording.stream.handle
    reason = nodes.why_left_alone(node, launch, others, stream, target.independent_blocks)
    if reason == LEFT_ALONE["may_wait"]:
        return f"{reason}. If they never do, pass independent_blocks=True"
    return reason
