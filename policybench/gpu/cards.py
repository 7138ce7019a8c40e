"""List the visible cards, without creating a context on any."""

import os

from cuda.bindings import driver
from cuda.core import Device

from policybench.errors import NoGpuError
from policybench.gpu.calls import checked
from policybench.gpu.interface import GpuInfo
from policybench.gpu.monitor import Monitor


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
            **Monitor(card.uuid).constants(),
        )
        for card in Device.get_all_devices()
    ]


def current_index() -> int | None:
    has_context = int(checked(driver.cuCtxGetCurrent()))
    return int(checked(driver.cuCtxGetDevice())) if has_context else None
