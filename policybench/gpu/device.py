"""A worker's hold on one card: it turns cells into trials."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import cupy
import numpy as np
from cuda.core import Device, Kernel, LaunchConfig, launch

from policybench.gpu.calls import faults_named
from policybench.gpu.check import wrong_values
from policybench.gpu.function import Function, launch_config
from policybench.gpu.interface import Binary, Conditions, Facts, GpuInfo
from policybench.gpu.l2_flush import L2Flush
from policybench.gpu.monitor import Monitor
from policybench.gpu.survey import Survey
from policybench.gpu.timer import Enqueue, Timer
from policybench.gpu.trial import CudaTrial
from policybench.kernels.workload import Geometry, Inputs, Unlaunchable, Workload
from policybench.plan.cells import Cell


class CudaDevice:
    def __init__(self, gpu: GpuInfo, seed: Sequence[int]) -> None:
        self._gpu = gpu
        self._card = next(card for card in Device.get_all_devices() if card.uuid == gpu.uuid)
        self._card.set_current()
        cupy.cuda.Device(self._card.device_id).use()
        # One stream for CuPy and the launches, so that nothing has to wait across streams.
        self._stream = self._card.create_stream()
        self._cupy_stream = cupy.cuda.Stream.from_external(self._stream)
        self._cupy_stream.use()
        self._timer = Timer(self._card, self._stream)
        self._survey = Survey(self._card, self._stream, self._timer)
        self._most_blocks = self._survey.most_blocks_per_sm()
        self._monitor = Monitor(gpu.uuid)
        self._rng = np.random.default_rng(seed)
        self._functions: dict[Binary, Function] = {}
        self._variant: object = None
        self._inputs = Inputs(cupy, self._rng)

    def stage(
        self, cell: Cell, workload: Workload, binaries: Sequence[Binary], policies: Sequence[str]
    ) -> CudaTrial:
        with faults_named():
            function, params = self._function(binaries[0]), dict(cell.params)
            needed_bytes = workload.shared_bytes(params, cell.cluster_size, cell.block_size)
            dynamic_bytes, occupancy = function.fit(cell, needed_bytes, self._most_blocks)
            clusters = cell.clusters(self._gpu.sm_count * occupancy)
            configs = {p: launch_config(cell, clusters, dynamic_bytes, p) for p in policies}
            resident = self._resident(function, configs)
            if unfit := [policy for policy in policies if not resident[policy]]:
                raise Unlaunchable(f"no such cluster fits on this GPU under {unfit[0]}")

            geometry = Geometry(clusters, cell.cluster_size, cell.block_size)
            binding = workload.bind(params, geometry, self._inputs_for(cell))
            for output in binding.outputs:
                wrong_values(output)  # CuPy compiles on first use: not on the cell's time limit
            args = [a.data.ptr if isinstance(a, cupy.ndarray) else a for a in binding.args]
            launches = {
                policy: self._launcher(cell.launch, config, function.kernel, args)
                for policy, config in configs.items()
            }
            facts = Facts(
                blocks=geometry.blocks,
                occupancy=occupancy,
                shared_bytes=function.static_shared_bytes + dynamic_bytes,
                registers=function.kernel.attributes.num_regs,
                work=binding.work,
            )
            before_each = [self._flush] if cell.l2 == "flushed" else []
            traced = {}
            for twin in map(self._function, binaries[1:]):
                twin.fit(cell, needed_bytes, self._most_blocks)
                if self._resident(twin, configs) == resident:  # or its traces would mislead
                    traced = {
                        policy: partial(launch, self._stream, config, twin.kernel, *args)
                        for policy, config in configs.items()
                    }
            return CudaTrial(facts, resident, binding, launches, before_each, self._timer, traced)

    def sm_groups(self) -> list[list[int]]:
        return self._survey.sm_groups()

    def conditions(self) -> Conditions:
        return self._monitor.conditions()

    @cached_property
    def _flush(self) -> L2Flush:
        return L2Flush(self._stream, self._gpu.l2_bytes)

    def _resident(self, function: Function, configs: dict[str, LaunchConfig]) -> dict[str, int]:
        return {
            p: function.resident_clusters(config, self._stream) for p, config in configs.items()
        }

    def _function(self, binary: Binary) -> Function:
        if binary not in self._functions:
            self._functions[binary] = Function(binary, self._card)
        return self._functions[binary]

    def _inputs_for(self, cell: Cell) -> Inputs:
        """Cells arrive variant by variant, so only the latest variant's data is kept."""
        if cell.variant != self._variant:
            self._variant, self._inputs = cell.variant, Inputs(cupy, self._rng)
        return self._inputs

    def _launcher(self, how: str, config: LaunchConfig, kernel: Kernel, args: list[Any]) -> Enqueue:
        if how == "stream":
            return partial(launch, self._stream, config, kernel, *args)
        builder = self._card.create_graph_builder().begin_building()
        launch(builder, config, kernel, *args)
        return partial(builder.end_building().complete().launch, self._stream)
