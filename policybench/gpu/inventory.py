"""What the driver and NVML say about the GPUs. It only reads, and creates no context."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from cuda.bindings import driver
from cuda.core import Device, system

from policybench.errors import NoGpuError
from policybench.gpu.calls import checked
from policybench.gpu.interface import Conditions
from policybench.model.metadata import GpuInfo

T = TypeVar("T")

_HARMLESS_REASONS = {"none", "gpu_idle", "applications_clocks_setting", "display_clock_setting"}
_MAX_AGE_S = 0.1  # a reading takes half as long as a small cell, so consecutive cells share one


class Monitor:
    """NVML's view of one card. It is found by UUID, as NVML ignores CUDA_VISIBLE_DEVICES."""

    def __init__(self, uuid: str) -> None:
        self._card: Any = _or_none(lambda: system.Device(uuid=f"GPU-{uuid}")) or _or_none(
            lambda: system.Device(uuid=f"MIG-{uuid}")
        )
        self._latest = Conditions()
        self._read_at = -_MAX_AGE_S

    def constants(self) -> dict[str, Any]:
        version = _or_none(lambda: system.get_kernel_mode_driver_version())
        return {
            "driver_version": version and ".".join(f"{part:02}" for part in version),
            "memory_bytes": _or_none(lambda: self._card.memory_info.total),
            "max_sm_clock_mhz": _or_none(lambda: self._card.get_clock("sm").get_max_mhz()),
        }

    def conditions(self) -> Conditions:
        if time.monotonic() - self._read_at >= _MAX_AGE_S:
            card = self._card
            self._latest = Conditions(
                sm_clock_mhz=_or_none(lambda: card.get_clock("sm").get_current_mhz()),
                memory_clock_mhz=_or_none(lambda: card.get_clock("memory").get_current_mhz()),
                temperature_c=_or_none(lambda: card.temperature.get_sensor()),
                throttle_reasons=_or_none(self._throttle_reasons),
                # Counted, since in a container NVML's process ids are not ours.
                other_processes=_or_none(lambda: max(0, len(card.compute_running_processes) - 1)),
            )
            self._read_at = time.monotonic()
        return self._latest

    def processes(self) -> int | None:
        return _or_none(lambda: len(self._card.compute_running_processes))

    def _throttle_reasons(self) -> str:
        reasons = {str(reason) for reason in self._card.current_clock_event_reasons}
        return ",".join(sorted(reasons - _HARMLESS_REASONS))


def _or_none(read: Callable[[], T]) -> T | None:
    """The reading, or None: NVML may be absent, or lack a field on MIG, in a VM or a container."""
    try:
        return read()
    except Exception:
        return None


def list_gpus() -> list[GpuInfo]:
    (status,) = driver.cuInit(0)
    if status:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        fix = "that nvidia-smi works" if visible is None else f"CUDA_VISIBLE_DEVICES={visible!r}"
        raise NoGpuError(f"the driver offers no GPU ({status.name}). Check {fix}.")
    version = checked(driver.cuDriverGetVersion())
    return [
        GpuInfo(
            index=card.device_id,
            name=card.name,
            uuid=card.uuid,
            compute_capability=(card.compute_capability[0], card.compute_capability[1]),
            sm_count=card.properties.multiprocessor_count,
            l2_bytes=card.properties.l2_cache_size,
            shared_bytes_per_sm=card.properties.max_shared_memory_per_multiprocessor,
            cuda_version=f"{version // 1000}.{version % 1000 // 10}",
            peak_memory_gbps=_or_none(partial(_peak_memory_gbps, card.properties)),
            **Monitor(card.uuid).constants(),
        )
        for card in Device.get_all_devices()
    ]


def _peak_memory_gbps(properties: Any) -> float | None:
    """The clock is in kHz, and the bus moves its width in bits twice in a cycle."""
    return 2 * properties.memory_clock_rate * properties.global_memory_bus_width / 8e6 or None


def current_index() -> int | None:
    has_context = int(checked(driver.cuCtxGetCurrent()))
    return int(checked(driver.cuCtxGetDevice())) if has_context else None
