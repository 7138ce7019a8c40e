"""How a cell of a kernel fits the GPU: its grid, its shared memory, and how much runs at once."""

import math
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from policybench.gpu.bench import Bench
from policybench.gpu.launch.kernel import Function
from policybench.gpu.launch.launcher import launch_config
from policybench.model.cells import Cell
from policybench.model.values import neighbour_parts, shape_name
from policybench.workloads.workload import Kernel, Layout, Unlaunchable

_DRAWS = 33


@dataclass(frozen=True)
class Fit:
    layout: Layout
    dynamic_bytes: int
    occupancy: int
    blocks: Sequence[int]
    configure: Callable[[str, Any], Any]
    """Makes a CUlaunchConfig from a policy and a stream."""
    configs: Mapping[str, Any]
    resident: Mapping[str, int]
    """By policy, the clusters that fit at once with no neighbour."""

    @classmethod
    def of(
        cls, bench: Bench, cell: Cell, kernel: Kernel, function: Function, policies: Sequence[str]
    ) -> Self:
        """Work out the fit, and set the function's attributes for it. Raises `Unlaunchable`."""
        lane = bench.lane(cell["sms"])
        layout = kernel.layout(cell)
        dynamic_bytes, occupancy = function.fit(cell, layout.shared_bytes, bench.most_blocks_per_sm)
        grid = kernel.grid(cell, lane.sm_count, occupancy)
        blocks = [count * side for count, side in zip(grid, cell.cluster, strict=True)]
        required = function.binary.required_block
        if required not in (None, layout.block):
            raise Unlaunchable(f"the kernel declares a block of {shape_name(required or ())}")
        for_driver = grid if function.binary.grid_counts_clusters else blocks
        is_cooperative = function.binary.syncs_its_grid
        configure = partial(
            launch_config,
            for_driver,
            layout.block,
            dynamic_bytes,
            cell["cluster_size"],
            is_cooperative=is_cooperative,
        )
        configs = {policy: configure(policy, lane.stream.handle) for policy in policies}
        # The query takes blocks, whatever the launch does.
        in_blocks = partial(
            launch_config, blocks, layout.block, dynamic_bytes, cell["cluster_size"]
        )
        queries = configs
        if for_driver is grid or is_cooperative:
            queries = {policy: in_blocks(policy, lane.stream.handle) for policy in policies}
        resident = {
            policy: function.resident_clusters(queries[policy])
            if cell.has_cluster
            else lane.sm_count * occupancy
            for policy in policies
        }
        unfit = [policy for policy in policies if not resident[policy]]
        if unfit:
            raise Unlaunchable(f"no such cluster fits on this GPU under {unfit[0]}")
        fitting = min(resident.values())
        if is_cooperative and (math.prod(grid) > fitting or cell["neighbour"] != "none"):
            raise Unlaunchable(
                f"it synchronizes its grid, so all of its {math.prod(grid):,} clusters must run at "
                f"once, and {fitting:,} fit when it has no neighbour"
            )
        return cls(layout, dynamic_bytes, occupancy, blocks, configure, configs, resident)

    def full_waves(self, bench: Bench, cell: Cell) -> set[int]:
        """The clusters that fill a wave under each policy. With a neighbour, the median count."""
        held = neighbour_parts(cell["neighbour"])[1]
        if not held:
            return set(self.resident.values())
        topology = bench.lane(cell["sms"]).topology
        rng = random.Random(0)
        if not cell.has_cluster:
            return {max(1, len(topology.sms) - held) * self.occupancy}
        draws = [topology.beside(topology.draw(held, rng)) for _ in range(_DRAWS)]
        shape = cell.cluster_size, self.occupancy
        return {
            max(1, statistics.median_low(each.resident_clusters(*shape, policy) for each in draws))
            for policy in self.resident
        }
