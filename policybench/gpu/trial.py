"""One cell on the GPU, ready to be checked, timed and traced under each policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from policybench.gpu.calls import faults_named
from policybench.gpu.check import reset, verify
from policybench.gpu.interface import Facts, Traces
from policybench.gpu.timer import Enqueue, Timer
from policybench.gpu.tracing import TracedLaunch, run_traced
from policybench.kernels.workload import Binding


@dataclass(frozen=True)
class CudaTrial:
    facts: Facts
    resident_clusters: Mapping[str, int]
    binding: Binding  # owns the buffers that the launches point into
    launches: Mapping[str, Enqueue]
    before_each: Sequence[Enqueue]
    timer: Timer
    traced: Mapping[str, TracedLaunch] = field(default_factory=dict)

    def check(self, policy: str) -> None:
        with faults_named():
            reset(self.binding.outputs)
            self.launches[policy]()
            verify(self.binding.outputs, policy)

    def time(self, rounds: Sequence[Sequence[str]]) -> list[list[float] | None]:
        launches = [[self.launches[policy] for policy in order] for order in rounds]
        with faults_named():
            return self.timer.time(launches, self.before_each)

    def trace(self, rounds: Sequence[Sequence[str]]) -> Traces | None:
        if not self.traced:
            return None
        launches = [[self.traced[policy] for policy in order] for order in rounds]
        with faults_named():
            return run_traced(self.timer, launches, self.facts.blocks, self.before_each)
