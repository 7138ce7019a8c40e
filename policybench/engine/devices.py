"""Which cards to measure on."""

import logging
from collections.abc import Sequence

from policybench.errors import NoGpuError
from policybench.gpu.interface import GpuInfo
from policybench.plan import values

log = logging.getLogger("policybench")


def select_gpus(gpus: Sequence[GpuInfo], wanted: object) -> list[GpuInfo]:
    """`wanted` is None for the first usable card, "all", or indexes and UUIDs."""
    if wanted is None:
        chosen = [gpu for gpu in gpus if gpu.has_clusters][:1] or list(gpus)
    else:
        matches = values.axis("device", wanted, lambda key, word: _matching(gpus, word))
        chosen = list(dict.fromkeys(gpu for match in matches for gpu in match))
    for gpu in chosen:
        if not gpu.has_clusters:
            message = "Skipping GPU %d, %s: its compute capability is %d.%d, and clusters need 9.0."
            log.warning(message, gpu.index, gpu.name, *gpu.compute_capability)
    if usable := [gpu for gpu in chosen if gpu.has_clusters]:
        return usable
    raise NoGpuError("None of the chosen GPUs has compute capability 9.0 or later. See --device.")


def _matching(gpus: Sequence[GpuInfo], wanted: object) -> tuple[GpuInfo, ...]:
    word = str(wanted).lower()
    if word == "all":
        return tuple(gpus)
    prefix = word.removeprefix("gpu-").removeprefix("mig-")
    by_index = [gpu for gpu in gpus if str(gpu.index) == word]
    # A short number is a mistaken index, not the start of a UUID.
    by_uuid = [gpu for gpu in gpus if len(prefix) >= 4 and gpu.uuid.startswith(prefix)]
    if len(found := by_index or by_uuid) == 1:
        return tuple(found)
    listed = ", ".join(f"{gpu.index} ({gpu.name}, GPU-{gpu.uuid})" for gpu in gpus)
    raise values.rejected("device", wanted, f"all, or an index or UUID from: {listed}")
