"""Stage a cell of a captured function: the whole graph, with one kernel's policy changed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from policybench.gpu.bench import Bench
from policybench.gpu.capture.nodes import resident_clusters
from policybench.gpu.capture.recording import Recording
from policybench.gpu.check import Checker
from policybench.gpu.interface import CellFailure, Facts
from policybench.gpu.trial import CudaTrial
from policybench.kernels.own.target import ALL, NODE, Target
from policybench.kernels.workload import Unlaunchable
from policybench.plan.cells import Cell
from policybench.plan.spec import UNSET


def stage_recording(
    bench: Bench, cell: Cell, target: Target, recording: Recording, policies: Sequence[str]
) -> CudaTrial:
    graph, label = recording.graph, str(dict(cell.params)[NODE])
    labels = [name for name, launch in graph.launches.items() if launch.cluster]
    if not labels and len(policies) > 1:
        raise Unlaunchable("the function launches no cluster kernel, so no policy applies")
    facts, resident = Facts(), {}
    if label != ALL:
        labels, launch = [label], graph.launches.get(label)
        planned = replace(cell, index=0)
        if launch is None or target.cell(replace(cell, params=cell.params[:-1]), launch) != planned:
            raise CellFailure(
                "capture",
                f"this process launches {label} in another shape, or not at all. "
                "If the function tunes itself, pin its configuration.",
            )
        facts = Facts(launch.blocks, launch.occupancy, launch.shared_bytes, None, launch.registers)
        for policy in policies:
            in_force = launch.policy if policy == UNSET else policy
            if (count := resident_clusters(graph.nodes[label][0], in_force)) is not None:
                resident[policy] = count

    replays = {
        p: graph.instantiate({} if p == UNSET else dict.fromkeys(labels, p)) for p in policies
    }
    stream, checker = int(bench.stream.handle), Checker(recording.outputs)
    return CudaTrial(
        facts=facts,
        resident_clusters=resident,
        launches={policy: partial(replay.launch, stream) for policy, replay in replays.items()},
        checker=checker,
        before_each=[checker.reset_in_place] if target.checking.reset else [],
        timer=bench.timer_for(cell),
        owned=recording,
    )
