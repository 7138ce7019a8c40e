"""What each built-in kernel does. Reports say it too, without the code that measures."""

SUMMARIES = {
    "empty": "Launch overhead: one store a block",
    "fma": "Compute-bound: chains of fused multiply-adds",
    "read": "Memory streaming: the grid sums one large buffer",
    "skew": "Uneven work: a few blocks compute for longer",
    "barrier": "Cluster barriers, with one word passed across each",
    "dsmem_bandwidth": "Distributed shared memory: read the next block's tile",
    "dsmem_latency": "Distributed shared memory: chase pointers in the next block",
    "rmsnorm": "RMSNorm of long float32 rows, reduced across the cluster",
    "histogram": "A histogram with its bins spread over the cluster's shared memory",
    "gemv": "Split-K float32 matrix-vector product, reduced through distributed shared memory",
    "multicast": "Bulk asynchronous copies, multicast to the cluster",
    "unicast": "The same copies as multicast, with each block fetching its own",
}
