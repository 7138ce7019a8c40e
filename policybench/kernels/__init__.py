"""The built-in workloads: each is one .cu file and one small module."""

from policybench.kernels import barrier, dsmem_bandwidth, dsmem_latency, empty, fma, read, skew
from policybench.kernels.workload import Workload

BUILT_IN: dict[str, Workload] = {
    module.WORKLOAD.name: module.WORKLOAD
    for module in (empty, fma, read, skew, barrier, dsmem_bandwidth, dsmem_latency)
}
