"""One cell on the GPU, ready to be checked and timed under each policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from policybench.gpu.calls import faults_named
from policybench.gpu.check import poison, verify
from policybench.gpu.interface import Facts
from policybench.gpu.timer import Enqueue, Timer
from policybench.kernels.workload import Binding


@dataclass(frozen=True)
class CudaTrial:
    facts: Facts
    binding: Binding  # owns the buffers that the launches point into
    launches: Mapping[str, Enqueue]
    before_each: Sequence[Enqueue]
    timer: Timer

    def check(self, policy: str) -> None:
        with faults_named():
            poison(self.binding.outputs)
            self.launches[policy]()
            verify(self.binding.outputs, policy)

    def time(self, rounds: Sequence[Sequence[str]]) -> list[list[float] | None]:
        launches = [[self.launches[policy] for policy in order] for order in rounds]
        with faults_named():
            return self.timer.time(launches, self.before_each)
