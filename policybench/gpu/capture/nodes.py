"""Read and edit the kernel nodes of a graph."""

import ctypes
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cuda.bindings import driver

from policybench.gpu.calls import checked
from policybench.gpu.interface import CellFailure
from policybench.kernels.own.target import Launch
from policybench.plan.values import Shape

NodeType = driver.CUgraphNodeType
_Function = driver.CUfunction_attribute
_CLUSTER = driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
_POLICY = driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
_POLICY_PREFIX = "CU_CLUSTER_SCHEDULING_POLICY_"


def nodes_of(graph: Any) -> Iterator[tuple[Any, Any]]:
    """Each node with its type, those of child graphs included."""
    _, count = checked(driver.cuGraphGetNodes(graph))
    for node in checked(driver.cuGraphGetNodes(graph, count))[0] if count else ():
        kind = checked(driver.cuGraphNodeGetType(node))
        yield node, kind
        if kind == NodeType.CU_GRAPH_NODE_TYPE_GRAPH:
            yield from nodes_of(checked(driver.cuGraphChildGraphNodeGetGraph(node)))


def describe(node: Any, most_blocks_per_sm: int) -> Launch:
    params, function = _params(node)
    symbol = checked(driver.cuFuncGetName(function)).decode()
    threads = params.blockDimX * params.blockDimY * params.blockDimZ
    cluster, dynamic_bytes = _cluster(node, function), params.sharedMemBytes
    occupancy = checked(
        driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, dynamic_bytes)
    )
    return Launch(
        node=_short_name(symbol),
        symbol=symbol,
        count=1,
        cluster=cluster,
        blocks=params.gridDimX * params.gridDimY * params.gridDimZ,
        block_size=threads,
        shared_bytes=dynamic_bytes + _attribute(function, "SHARED_SIZE_BYTES"),
        registers=_attribute(function, "NUM_REGS"),
        occupancy=min(occupancy, most_blocks_per_sm) if cluster else occupancy,
        policy=_policy(node),
    )


def set_policy(node: Any, policy: str) -> None:
    """The driver is not taken at its word: the policy, cluster and grid are read back."""
    before = _shape(node)
    value = driver.CUkernelNodeAttrValue()
    value.clusterSchedulingPolicyPreference = _policy_value(policy)
    checked(driver.cuGraphKernelNodeSetAttribute(node, _POLICY, value))
    if (after := (_policy(node), _shape(node))) != (policy, before):
        raise CellFailure("capture", f"a node set to {(policy, before)} reads back as {after}")


def resident_clusters(node: Any, policy: str) -> int | None:
    params, function = _params(node)
    shape, choice, config = (
        driver.CUlaunchAttribute(),
        driver.CUlaunchAttribute(),
        driver.CUlaunchConfig(),
    )
    shape.id = driver.CUlaunchAttributeID(_CLUSTER)
    sides = shape.value.clusterDim
    sides.x, sides.y, sides.z = _cluster(node, function) or (1, 1, 1)
    choice.id = driver.CUlaunchAttributeID(_POLICY)
    choice.value.clusterSchedulingPolicyPreference = _policy_value(policy)
    for name in (
        *(f"{of}Dim{axis}" for of in ("grid", "block") for axis in "XYZ"),
        "sharedMemBytes",
    ):
        setattr(config, name, getattr(params, name))
    config.attrs, config.numAttrs = [shape, choice], 2
    status, count = driver.cuOccupancyMaxActiveClusters(function, config)
    return None if status else count


def _params(node: Any) -> tuple[Any, Any]:
    params = checked(driver.cuGraphKernelNodeGetParams(node))
    return params, params.func if int(params.func) else checked(
        driver.cuKernelGetFunction(params.kern)
    )


def _attribute(function: Any, name: str) -> int:
    return checked(
        driver.cuFuncGetAttribute(getattr(_Function, f"CU_FUNC_ATTRIBUTE_{name}"), function)
    )


def _cluster(node: Any, function: Any) -> Shape | None:
    """From the launch, or else from the kernel's __cluster_dims__."""
    value = checked(driver.cuGraphKernelNodeGetAttribute(node, _CLUSTER))
    x, y, z = value.clusterDim.x, value.clusterDim.y, value.clusterDim.z
    if not x:
        x, y, z = (
            _attribute(function, f"REQUIRED_CLUSTER_{s}") for s in ("WIDTH", "HEIGHT", "DEPTH")
        )
    return (x, y, z) if math.prod((x, y, z)) else None


def _shape(node: Any) -> tuple[Shape | None, Shape]:
    params, function = _params(node)
    return _cluster(node, function), (params.gridDimX, params.gridDimY, params.gridDimZ)


def _policy(node: Any) -> str:
    value = checked(driver.cuGraphKernelNodeGetAttribute(node, _POLICY))
    policy = driver.CUclusterSchedulingPolicy(value.clusterSchedulingPolicyPreference)
    return policy.name.removeprefix(_POLICY_PREFIX)


def _policy_value(policy: str) -> Any:
    return getattr(driver.CUclusterSchedulingPolicy, _POLICY_PREFIX + policy)


def _short_name(symbol: str) -> str:
    """A C++ kernel's name without its namespaces, template arguments and parameters."""
    name = symbol
    with suppress(OSError, AttributeError):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = ctypes.c_char_p
        if symbol.startswith("_Z"):
            name = (demangle(symbol.encode(), None, None, None) or symbol.encode()).decode()
    head = re.split(r"[<(]", name.replace("(anonymous namespace)", ""))[0]
    return re.split(r"[: ]", head)[-1][:48] or symbol[:48]
