"""A loaded kernel: its attributes, and how a cell of it fits on an SM."""

from typing import Any

from cuda.bindings import driver
from cuda.core import Device, ObjectCode

from policybench.gpu.calls import checked
from policybench.model.cells import Cell
from policybench.model.values import shape_name
from policybench.workloads.cuda_source import Binary
from policybench.workloads.workload import Unlaunchable

_PORTABLE_CLUSTER_SIZE = 8
_SHARED_GRANULE_BYTES = 128
_Attribute = driver.CUfunction_attribute


class Function:
    def __init__(self, binary: Binary, card: Device) -> None:
        self.code = ObjectCode.from_cubin(binary.cubin)
        self.kernel = self.code.get_kernel(binary.symbol)
        self._card = card
        self.binary = binary
        self.handle = checked(driver.cuKernelGetFunction(self.kernel.handle))
        self.static_shared_bytes: int = self.kernel.attributes.shared_size_bytes
        self.max_dynamic_bytes = (
            card.properties.max_shared_memory_per_block_optin - self.static_shared_bytes
        )
        self._set(
            _Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, self.max_dynamic_bytes
        )

    def fit(self, cell: Cell, needed_bytes: int, most_blocks: int) -> tuple[int, int]:
        """Ready the kernel for a cell. Returns its dynamic shared bytes and its blocks per SM."""
        self._check_shape(cell)
        allow = int(cell.cluster_size > _PORTABLE_CLUSTER_SIZE)
        self._set(_Attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, allow)

        wanted = cell["blocks_per_sm"]
        if not cell.has_cluster:
            most_blocks = self._card.properties.max_blocks_per_multiprocessor
        if wanted and wanted > most_blocks:
            kind = "cluster" if cell.has_cluster else "plain"
            raise Unlaunchable(f"an SM holds at most {most_blocks} blocks of a {kind} launch")
        available = self._share_of_sm(wanted) if wanted else self.max_dynamic_bytes
        if needed_bytes > available:
            sharing = f" at {wanted} blocks per SM" if wanted else ""
            raise Unlaunchable(
                f"a block needs {needed_bytes + self.static_shared_bytes:,} bytes of shared memory "
                f"and can have {available + self.static_shared_bytes:,}{sharing}"
            )
        dynamic_bytes = available if wanted else needed_bytes
        occupancy = min(self.occupancy(cell["block_size"], dynamic_bytes), most_blocks)
        if occupancy != (wanted or max(occupancy, 1)):
            raise Unlaunchable(
                f"an SM holds {occupancy} blocks of {cell['block_size']} threads with "
                f"{self.kernel.attributes.num_regs} registers each, not {wanted or 1}"
            )
        return dynamic_bytes, occupancy

    def occupancy(self, block_size: int, dynamic_bytes: int) -> int:
        return self.kernel.occupancy.max_active_blocks_per_multiprocessor(block_size, dynamic_bytes)

    def resident_clusters(self, config: Any) -> int:
        """How many clusters fit on the GPU at once under a CUlaunchConfig's policy."""
        status, count = driver.cuOccupancyMaxActiveClusters(self.handle, config)
        if status:
            raise Unlaunchable(f"the driver refuses this cluster shape ({status.name})")
        return count

    def set_variable(self, symbol: str, content: bytes) -> None:
        address, _ = checked(driver.cuLibraryGetGlobal(self.code.handle, symbol.encode()))
        checked(driver.cuMemcpyHtoD(address, content, len(content)))
        checked(driver.cuCtxSynchronize())  # our stream does not wait for that copy

    def _check_shape(self, cell: Cell) -> None:
        attributes = self.kernel.attributes
        required = (
            attributes.required_cluster_width,
            attributes.required_cluster_height,
            attributes.required_cluster_depth,
        )
        if any(required) and required != cell["cluster_size"]:
            raise Unlaunchable(
                f"the kernel declares __cluster_dims__ of {shape_name(required)} (if entry or "
                "defines sets that, write {cluster_size} there)"
            )
        if cell["block_size"] > (limit := attributes.max_threads_per_block):
            raise Unlaunchable(f"the kernel allows at most {limit} threads in a block")

    def _share_of_sm(self, blocks: int) -> int:
        """The most dynamic shared memory with which that many blocks fit on an SM."""
        properties = self._card.properties
        share = properties.max_shared_memory_per_multiprocessor // blocks
        share -= share % _SHARED_GRANULE_BYTES + properties.reserved_shared_memory_per_block
        return min(share - self.static_shared_bytes, self.max_dynamic_bytes)

    def _set(self, attribute: Any, value: int) -> None:
        device = driver.CUdevice(self._card.device_id)
        checked(driver.cuKernelSetAttribute(attribute, value, self.kernel.handle, device))
