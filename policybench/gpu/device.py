"""One GPU, opened by this process. It turns cells into trials."""

import importlib
import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver
from cuda.core import Device

from policybench.gpu.bench import Bench
from policybench.gpu.calls import checked, reporting_faults
from policybench.gpu.capture.graph import Replay
from policybench.gpu.capture.recording import Recording
from policybench.gpu.capture.trial import stage_recording
from policybench.gpu.compile import nvrtc
from policybench.gpu.interface import Conditions, Trial
from policybench.gpu.inventory import Monitor
from policybench.gpu.kernels.fit import Fit
from policybench.gpu.kernels.trial import stage_kernel
from policybench.gpu.launch.kernel import Function
from policybench.model.cells import Cell, Params
from policybench.model.launches import Launch
from policybench.model.metadata import GpuInfo
from policybench.model.policies import Topology
from policybench.workloads.cuda_source import Binary
from policybench.workloads.function import Target
from policybench.workloads.workload import NORMAL, Array, Inputs, Kernel

# SplitMix64's output for each index, which spares users the cuRAND package.
_MIX = """
    unsigned long long z = key + i * 0x9E3779B97F4A7C15ULL;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ z >> 27) * 0x94D049BB133111EBULL;
"""
_KERNELS = {
    "uint32": cupy.ElementwiseKernel(
        "uint64 key", "uint32 out", f"{_MIX} out = z >> 32;", "policybench_words"
    ),
    "float32": cupy.ElementwiseKernel(
        "uint64 key", "float32 out", f"{_MIX} out = (z >> 40) / 16777216.f;", "policybench_floats"
    ),
    NORMAL: cupy.ElementwiseKernel(  # Box and Muller's transform of two parts of it
        "uint64 key",
        "float32 out",
        f"""{_MIX}
        const float radius = sqrtf(-2 * logf(((z >> 40) + 1) / 16777216.f));
        out = radius * cospif((z >> 16 & 0xFFFFFF) / 8388608.f);""",
        "policybench_normal",
    ),
}


_MOST_IDLE_BYTES = 2**32  # freeing is slow, but the pool would keep the arrays of every size


def gpu_noise(rng: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> Array:
    key = rng.integers(2**64, dtype=np.uint64)
    if dtype is NORMAL:
        return _KERNELS[NORMAL](key, cupy.empty(shape, np.float32))
    return _KERNELS[np.dtype(dtype).name](key, cupy.empty(shape, dtype))


def load_libraries() -> None:
    """Start the driver and NVRTC. That makes no context, so another process can be measuring."""
    driver.cuInit(0)
    nvrtc.version()
    importlib.import_module("cupyx")  # or CuPy's first sum imports it, while the GPU waits


class CudaDevice:
    """Cells arrive variant by variant, so only the latest problem's data is kept."""

    def __init__(self, gpu: GpuInfo, seed: Sequence[int]) -> None:
        card = next(card for card in Device.get_all_devices() if card.uuid == gpu.uuid)
        self._undo = ExitStack()
        context = checked(driver.cuCtxGetCurrent())
        if int(context):
            self._undo.callback(driver.cuCtxSetCurrent, context)
        is_ours = int(context) and int(checked(driver.cuCtxGetDevice())) == card.device_id
        self._undo.enter_context(cupy.cuda.Device(card.device_id))
        card.set_current()
        card.sync()  # the caller may still have work in flight on the arrays that it passed
        self.bench = Bench(gpu, card, context if is_ours else None, str(tuple(seed)))
        # One stream for CuPy and the launches, so that nothing has to wait across streams.
        self._undo.enter_context(cupy.cuda.Stream.from_external(self.bench.stream))
        self._monitor = Monitor(gpu.uuid)
        self._rng = np.random.default_rng(seed)
        self._factory_seed = int(np.random.default_rng(seed).integers(2**32))
        self._functions: dict[Binary, Function] = {}
        self._inputs: dict[object, Inputs] = {}
        self._open: dict[object, Recording] = {}
        self._on_whole_gpu: dict[object, Recording] = {}

    def stage_kernel(
        self,
        cell: Cell,
        kernel: Kernel,
        binaries: Sequence[Binary],
        policies: Sequence[str],
        shared: Hashable = None,
    ) -> Trial:
        with reporting_faults():
            problem = shared or cell.problem(kernel.tunable)
            if problem not in self._inputs:
                self._inputs = {problem: Inputs(cupy, self._rng, gpu_noise, bool(shared))}
                if cupy.get_default_memory_pool().free_bytes() > _MOST_IDLE_BYTES:
                    cupy.get_default_memory_pool().free_all_blocks()
            builds = list(map(self._function, binaries))
            inputs = self._inputs[problem]
            return stage_kernel(self.bench, cell, kernel, builds, inputs, policies)

    def stage_function(self, cell: Cell, target: Target, policies: Sequence[str]) -> Trial:
        with reporting_faults():
            recording = self._recording(target, cell.params, cell["sms"])
            return stage_recording(cell, target, recording, policies)

    def full_waves(
        self, cell: Cell, kernel: Kernel, binary: Binary, policies: Sequence[str]
    ) -> set[int]:
        fit = Fit.of(self.bench, cell, kernel, self._function(binary), policies)
        grids = {round(cell["waves"]) * count for count in fit.full_waves(self.bench, cell)}
        return grids - {math.prod(fit.blocks) // cell.cluster_size}

    def launches(self, target: Target, params: Params) -> list[Launch]:
        with reporting_faults():
            return list(self._recording(target, params).graph.launches.values())

    def replay(self, target: Target, params: Params, policies: Mapping[str, str]) -> Replay:
        return self._on_whole_gpu[target.name, params].replay(policies)

    def topology(self) -> Topology:
        return self.bench.lane(None).topology

    def conditions(self) -> Conditions:
        return self._monitor.conditions()

    def close(self) -> None:
        with self._undo:
            for recording in self._open.values():
                recording.close()
            self.bench.stream.sync()

    def _function(self, binary: Binary) -> Function:
        if binary not in self._functions:
            self._functions[binary] = Function(binary, self.bench.card)
        return self._functions[binary]

    def _recording(self, target: Target, params: Params, sms: int | None = None) -> Recording:
        """The function's recording. Only one is open at a time, so each starts from user state."""
        key = (target.name, params, sms)
        if key not in self._open:
            while self._open:
                self._open.popitem()[1].close()
            if key[:2] not in self._on_whole_gpu:
                self._on_whole_gpu.clear()
            callee = target.callee(params, self._factory_seed)
            self._open[key] = Recording(self.bench, callee, target.checking, sms)
            if sms is None:
                self._on_whole_gpu = {key[:2]: self._open[key]}
        return self._open[key]
