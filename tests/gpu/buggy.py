"""Workloads that go wrong on a real GPU."""

from pathlib import Path

import numpy as np

from policybench.workloads.builtin.form import BuiltIn
from policybench.workloads.cuda_source import Source
from policybench.workloads.workload import Binding

HERE = Path(__file__).parent


class Untraced(BuiltIn):
    def sources(self, cell):
        return (self.source,)


def block_numbers(params, geometry, inputs):
    out = inputs.output(np.arange(geometry.blocks, dtype=np.uint32))
    return Binding((out.buffer,), (out,))


def a_petabyte(params, geometry, inputs):
    return Binding((inputs.xp.empty(2**50, np.uint8),), ())


BUGGY = {
    name: Untraced(name, Source(HERE / file, entry), bind)
    for name, file, entry, bind in [
        ("faults", "buggy.cu", "faults", block_numbers),
        ("lies", "buggy.cu", "lies", block_numbers),
        ("overruns", "buggy.cu", "overruns", block_numbers),
        ("pairs", "buggy.cu", "pairs", block_numbers),
        ("greedy", "buggy.cu", "lies", a_petabyte),
        ("broken", "broken.cu", "broken", block_numbers),
    ]
}
