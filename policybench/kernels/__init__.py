"""The built-in workloads: each is one .cu file and one small module."""

from policybench.kernels import (
    barrier,
    bulk_copy,
    dsmem_bandwidth,
    dsmem_latency,
    empty,
    fma,
    gemv,
    histogram,
    read,
    rmsnorm,
    skew,
)
from policybench.kernels.builtin import BuiltIn

_PROBES = (empty, fma, read, skew, barrier, dsmem_bandwidth, dsmem_latency)
_REALISTIC = (rmsnorm, histogram, gemv)

BUILT_IN: dict[str, BuiltIn] = {
    workload.name: workload
    for workload in (
        *(module.WORKLOAD for module in (*_PROBES, *_REALISTIC)),
        bulk_copy.MULTICAST,
        bulk_copy.UNICAST,
    )
}
