"""Read and edit the nodes of a graph."""

import ctypes
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from policybench.gpu.calls import checked
from policybench.gpu.interface import CellFailure, Facts
from policybench.gpu.launch.launcher import POLICY_PREFIX, launch_config, policy_value
from policybench.model.launches import Launch, LaunchKey
from policybench.model.safety import LEFT_ALONE, why_change_is_unsafe, why_never_changed
from policybench.model.symbols import short_name
from policybench.model.values import Shape

_Attribute = driver.CUkernelNodeAttrID
_CLUSTER = _Attribute.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
_POLICY = _Attribute.CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
_LIMITS = 11, 14, 17, 18  # the preferred cluster, the carve-out, and two modes of being portable
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2  # the keys of a launch's `extra`
_NOT_COPYABLE = {
    "CONDITIONAL": "has a conditional node (an if, switch or while). Measure its body alone",
    "MEM_ALLOC": "allocates with cudaMallocAsync. Allocate beforehand, or from a caching allocator",
}


class Node(NamedTuple):
    handle: Any
    kind: str
    """Such as KERNEL or MEMSET."""
    graph: Any


def nodes_of(graph: Any) -> Iterator[Node]:
    """The nodes of a graph, including those of its child graphs."""
    _, count = checked(driver.cuGraphGetNodes(graph))
    for handle in checked(driver.cuGraphGetNodes(graph, count))[0] if count else ():
        kind = checked(driver.cuGraphNodeGetType(handle)).name.removeprefix("CU_GRAPH_NODE_TYPE_")
        yield Node(handle, kind, graph)
        if kind == "GRAPH":
            yield from nodes_of(child_of(Node(handle, kind, graph)))


def child_of(node: Node) -> Any:
    return checked(driver.cuGraphChildGraphNodeGetGraph(node.handle))


def kernels_of(graph: Any) -> list[Node]:
    return [node for node in nodes_of(graph) if node.kind == "KERNEL"]


def count_work(graph: Any) -> int:
    return sum(node.kind.startswith(("KERNEL", "MEMCPY", "MEMSET")) for node in nodes_of(graph))


def require_copyable(graph: Any, before_refusing: Callable[[Any], None] = lambda _: None) -> None:
    """Refuse a graph with a kind of node for which the driver allows only one executable."""
    for node in nodes_of(graph):
        why = _NOT_COPYABLE.get(node.kind)
        if why:
            before_refusing(graph)
            raise CellFailure(
                "capture", f"its graph cannot be copied for each policy, as it {why}."
            )


def launch_once(graph: Any, stream: Any) -> None:
    executable = checked(driver.cuGraphInstantiate(graph, 0))
    checked(driver.cuGraphLaunch(executable, stream.handle))
    checked(driver.cuStreamSynchronize(stream.handle))
    checked(driver.cuGraphExecDestroy(executable))


def key_of(node: Node) -> LaunchKey:
    """The node's launch key. A launch without clusters has the cluster (0, 0, 0)."""
    params, function = _params(node)
    return LaunchKey(
        checked(driver.cuFuncGetName(function)).decode(),
        (params.gridDimX, params.gridDimY, params.gridDimZ),
        (params.blockDimX, params.blockDimY, params.blockDimZ),
        _cluster(node, function) or (0, 0, 0),
        params.sharedMemBytes,
    )


def preferred_cluster(node: Node) -> tuple[int, ...]:
    """A larger cluster that later GPUs use where it fits. Earlier drivers know of none."""
    attribute = _Attribute.CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION
    status, value = driver.cuGraphKernelNodeGetAttribute(node.handle, attribute)
    sides = None if status else value.preferredClusterDim
    return (sides.x, sides.y, sides.z) if sides else (0, 0, 0)


def describe(node: Node, most_blocks_per_sm: int) -> Launch:
    (_, function) = _params(node)
    key = key_of(node)
    policy = _policy(node)
    threads = math.prod(key.block)
    has_cluster = all(key.cluster)
    occupancy = checked(
        driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, key.shared_bytes)
    )
    is_cooperative = _get(node, _Attribute.CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative
    return Launch(
        node=short_name(key.symbol),
        symbol=key.symbol,
        count=1,
        cluster=key.cluster if has_cluster else None,
        blocks=key.blocks,
        block_size=threads,
        shared_bytes=key.shared_bytes + _attribute(function, "SHARED_SIZE_BYTES"),
        registers=_attribute(function, "NUM_REGS"),
        occupancy=min(occupancy, most_blocks_per_sm) if has_cluster else occupancy,
        policy=policy,
        left_alone=LEFT_ALONE.get(why_never_changed(key.symbol, is_cooperative, policy), ""),
    )


def facts(node: Node, launch: Launch) -> Facts:
    return Facts(
        blocks=launch.blocks,
        occupancy=launch.occupancy,
        shared_bytes=launch.shared_bytes,
        registers=launch.registers,
        **key_of(node).as_facts(),
    )


def why_left_alone(
    node: Node, launch: Launch, policies: Iterable[str], stream: Any, independent_blocks: bool
) -> str:
    """Why the node must not be given those policies, as a phrase. Empty if it may be."""
    if launch.left_alone:
        return launch.left_alone
    key = key_of(node)
    (_, function) = _params(node)
    declares_cluster = _attribute(function, "REQUIRED_CLUSTER_WIDTH")
    # Under __block_size__ the grid counts clusters.
    may_count_clusters = declares_cluster and not _attribute(function, "CLUSTER_SIZE_MUST_BE_SET")
    counts = [key.clusters, key.blocks] if may_count_clusters else [key.clusters]
    before = resident_clusters(node, launch.policy, stream)
    for policy, clusters in itertools.product(policies, counts):
        after = resident_clusters(node, policy, stream)
        reason = why_change_is_unsafe(clusters, before, after, independent_blocks)
        if reason:
            return LEFT_ALONE[reason]
    return ""


def set_policy(node: Node, policy: str) -> None:
    value = driver.CUkernelNodeAttrValue()
    value.clusterSchedulingPolicyPreference = policy_value(policy)
    checked(driver.cuGraphKernelNodeSetAttribute(node.handle, _POLICY, value))


def resident_clusters(node: Node, policy: str, stream: Any) -> int | None:
    params, function = _params(node)
    with _in_its_context(params.ctx, stream) as stream:
        config = launch_config(
            (params.gridDimX, params.gridDimY, params.gridDimZ),
            (params.blockDimX, params.blockDimY, params.blockDimZ),
            params.sharedMemBytes,
            _cluster(node, function) or (1, 1, 1),
            policy,
            stream,
        )
        config.attrs = [*config.attrs, *_limits(node)]
        config.numAttrs = len(config.attrs)
        status, count = driver.cuOccupancyMaxActiveClusters(function, config)
    return None if status else count


def _limits(node: Node) -> Iterator[Any]:
    """The node's other attributes that decide how many clusters fit."""
    for number in set(_LIMITS) & set(_Attribute):
        status, value = driver.cuGraphKernelNodeGetAttribute(node.handle, _Attribute(number))
        if not status and ctypes.c_int.from_address(value.getPtr()).value > 0:
            attribute = driver.CUlaunchAttribute()
            attribute.id = driver.CUlaunchAttributeID(number)
            ctypes.memmove(attribute.value.getPtr(), value.getPtr(), 12)
            yield attribute


@contextmanager
def _in_its_context(context: Any, stream: Any) -> Iterator[Any]:
    """A node from a green context stays on its SMs, whichever stream launches it."""
    if int(context) in (0, int(checked(driver.cuCtxGetCurrent()))):
        yield stream
        return
    checked(driver.cuCtxPushCurrent(context))
    try:
        new_stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        yield new_stream
        driver.cuStreamDestroy(new_stream)
    finally:
        driver.cuCtxPopCurrent()


def pointers(graph: Any, skipped: set[int]) -> NDArray[np.int64]:
    """Each word of the nodes' arguments that might be an address, sorted."""
    found = []
    contents = []
    layouts = dict[int, list[tuple[int, int]]]()
    for node in nodes_of(graph):
        if node.kind == "MEMSET":
            found.append(int(checked(driver.cuGraphMemsetNodeGetParams(node.handle)).dst))
        elif node.kind == "MEMCPY":
            copy = checked(driver.cuGraphMemcpyNodeGetParams(node.handle))
            found += map(int, (copy.srcDevice, copy.dstDevice, copy.srcHost, copy.dstHost))
        elif node.kind == "KERNEL" and int(node.handle) not in skipped:
            params, function = _params(node)
            if int(function) not in layouts:
                layouts[int(function)] = _parameter_layout(function)
            contents += _arguments(params, layouts[int(function)])
    words = np.frombuffer(b"".join(each[: len(each) // 8 * 8] for each in contents), np.int64)
    words = np.unique(np.concatenate([words, np.array(found, np.int64)]))
    return words[(words >= 2**32) & (words < 2**57)]


def _parameter_layout(function: Any) -> list[tuple[int, int]]:
    answers = (driver.cuFuncGetParamInfo(function, index) for index in itertools.count())
    return [answer[1:] for answer in itertools.takewhile(lambda answer: not answer[0], answers)]


def _arguments(params: Any, layout: list[tuple[int, int]]) -> list[bytes]:
    table = int(params.kernelParams)
    if table:
        addresses = (ctypes.c_uint64 * len(layout)).from_address(table)
        return [ctypes.string_at(at, size) for at, (_, size) in zip(addresses, layout, strict=True)]
    if not int(params.extra):
        return []
    words = ctypes.cast(int(params.extra), ctypes.POINTER(ctypes.c_uint64))
    extra = {}
    for at in itertools.takewhile(lambda at: words[at], itertools.count(0, 2)):
        extra[words[at]] = words[at + 1]
    size = ctypes.c_size_t.from_address(extra[_BUFFER_SIZE]).value
    return [ctypes.string_at(extra[_BUFFER_POINTER], size)]


def _params(node: Node) -> tuple[Any, Any]:
    params = checked(driver.cuGraphKernelNodeGetParams(node.handle))
    if int(params.func):
        return params, params.func
    return params, checked(driver.cuKernelGetFunction(params.kern))


def _get(node: Node, attribute: Any) -> Any:
    return checked(driver.cuGraphKernelNodeGetAttribute(node.handle, attribute))


def _attribute(function: Any, name: str) -> int:
    attribute = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
    return checked(driver.cuFuncGetAttribute(attribute, function))


def _cluster(node: Node, function: Any) -> Shape | None:
    """The cluster shape, from the launch or else from the kernel's __cluster_dims__."""
    value = _get(node, _CLUSTER)
    x = value.clusterDim.x
    y = value.clusterDim.y
    z = value.clusterDim.z
    if not x:
        x, y, z = (
            _attribute(function, f"REQUIRED_CLUSTER_{s}") for s in ("WIDTH", "HEIGHT", "DEPTH")
        )
    return (x, y, z) if math.prod((x, y, z)) else None


def _policy(node: Node) -> str:
    value = _get(node, _POLICY)
    try:
        policy = driver.CUclusterSchedulingPolicy(value.clusterSchedulingPolicyPreference)
    except ValueError:
        return "UNKNOWN"
    return policy.name.removeprefix(POLICY_PREFIX)
