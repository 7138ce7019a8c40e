"""Stage a cell of a compiled kernel."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import cupy
from cuda.core import Kernel, LaunchConfig, launch

from policybench.gpu.bench import Bench
from policybench.gpu.check import Checker
from policybench.gpu.function import Function
from policybench.gpu.interface import CellFailure, Facts
from policybench.gpu.timer import Enqueue
from policybench.gpu.trial import CudaTrial
from policybench.kernels.workload import Geometry, Inputs, KernelWorkload, Unlaunchable
from policybench.plan.cells import Cell
from policybench.plan.spec import UNSET


def stage_kernel(
    bench: Bench,
    cell: Cell,
    workload: KernelWorkload,
    builds: Sequence[Function],
    inputs: Inputs,
    policies: Sequence[str],
) -> CudaTrial:
    """`builds` is the kernel as it is timed, and then its traced twin if it has one."""
    function, layout, sm_count = builds[0], workload.layout(cell), bench.gpu.sm_count
    dynamic_bytes, occupancy = function.fit(cell, layout.shared_bytes, bench.most_blocks_per_sm)
    grid = workload.grid(cell, sm_count, occupancy)
    configs = {
        policy: LaunchConfig(
            grid=grid,  # with `cluster` set, cuda.core counts the grid in clusters
            cluster=cell.cluster,
            block=layout.block,
            shmem_size=dynamic_bytes,
            cluster_scheduling_policy_preference=None if policy == UNSET else policy,
        )
        for policy in policies
    }
    resident = _resident(bench, function, configs)
    if unfit := [policy for policy in policies if not resident[policy]]:
        raise Unlaunchable(f"no such cluster fits on this GPU under {unfit[0]}")

    geometry = Geometry(math.prod(grid), cell.cluster_size, cell.block_size, sm_count, occupancy)
    binding = workload.bind(cell, geometry, inputs)
    args = _packed(function, binding.args)
    traced = {}
    for twin in builds[1:]:
        twin.fit(cell, layout.shared_bytes, bench.most_blocks_per_sm)
        if _resident(bench, twin, configs) == resident:  # or its traces would mislead
            traced = {
                p: partial(launch, bench.stream, configs[p], twin.kernel, *args) for p in policies
            }
    checker = Checker(binding.outputs)
    return CudaTrial(
        facts=Facts(
            blocks=geometry.blocks,
            occupancy=occupancy,
            shared_bytes=function.static_shared_bytes + dynamic_bytes,
            dynamic_shared_bytes=dynamic_bytes,
            registers=function.kernel.attributes.num_regs,
            work=binding.work,
        ),
        resident_clusters=resident,
        launches={p: _launcher(bench, cell, configs[p], function.kernel, args) for p in policies},
        checker=checker,
        before_each=[checker.reset_in_place] if binding.reset else [],
        timer=bench.timer_for(cell),
        owned=binding,
        traced=traced,
    )


def _resident(
    bench: Bench, function: Function, configs: Mapping[str, LaunchConfig]
) -> dict[str, int]:
    return {p: function.resident_clusters(config, bench.stream) for p, config in configs.items()}


def _packed(function: Function, args: Sequence[Any]) -> list[Any]:
    """The driver would read past a short argument without complaint."""
    given = [8 if isinstance(arg, cupy.ndarray) else arg.itemsize for arg in args]
    if given != (taken := list(function.parameter_bytes)):
        raise CellFailure("arguments", f"the kernel takes arguments of {taken} bytes, not {given}")
    return [arg.data.ptr if isinstance(arg, cupy.ndarray) else arg for arg in args]


def _launcher(
    bench: Bench, cell: Cell, config: LaunchConfig, kernel: Kernel, args: list[Any]
) -> Enqueue:
    if cell.launch == "stream":
        return partial(launch, bench.stream, config, kernel, *args)
    builder = bench.card.create_graph_builder().begin_building()
    launch(builder, config, kernel, *args)
    return partial(builder.end_building().complete().launch, bench.stream)
