"""The real backend. It imports the CUDA packages only once they are needed."""

import importlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from policybench.gpu import environment
from policybench.gpu.interface import Device
from policybench.model.metadata import GpuInfo
from policybench.model.policies import POLICIES
from policybench.model.rule import Rule
from policybench.workloads.cuda_source import Binary, Source


class CudaBackend:
    policies = POLICIES

    def gpus(self) -> list[GpuInfo]:
        return environment.require_gpus()

    def current_gpu(self) -> int | None:
        from policybench.gpu.inventory import current_index

        return current_index()

    def processes(self, gpu: GpuInfo) -> int:
        from policybench.gpu.inventory import Monitor

        return Monitor(gpu.uuid).processes() or 0

    def packages(self) -> Mapping[str, str]:
        from policybench.gpu.compile import nvrtc

        return {**environment.cuda_packages(), "nvrtc": nvrtc.version()}

    def compile(self, source: Source, compute_capability: tuple[int, int]) -> Binary:
        environment.require_compiler()
        from policybench.gpu.compile import compile_source

        return compile_source(source, compute_capability)

    def cupti(self) -> Path:
        return environment.require_cupti()

    def apply(self, rules: Sequence[Rule], graph: Any) -> dict[str, str]:
        from policybench.gpu.capture.given import apply_table

        return apply_table(rules, graph)

    def preload(self) -> None:
        # A launch that blocks could never be queued behind the gate.
        os.environ.pop("CUDA_LAUNCH_BLOCKING", None)
        _ensure_cupy_cache_folder()
        importlib.import_module("policybench.gpu.device").load_libraries()

    def open(self, gpu: GpuInfo, seed: Sequence[int]) -> Device:
        _ensure_cupy_cache_folder()
        from policybench.gpu.device import CudaDevice

        return CudaDevice(gpu, seed)


def _ensure_cupy_cache_folder() -> None:
    """CuPy does not import if it cannot make its cache folder, even when told not to use it."""
    cache = os.environ.get("CUPY_CACHE_DIR") or Path("~/.cupy/kernel_cache").expanduser()
    if not environment.is_writable(Path(cache)):
        os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=tempfile.gettempdir())
