"""A graph that the user has captured or built."""

import logging
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from policybench.errors import UsageError
from policybench.gpu.calls import checked
from policybench.gpu.capture import nodes
from policybench.gpu.interface import CellFailure
from policybench.model.rule import Rule, rule_for

log = logging.getLogger("policybench")


def handles_of(graph: Any) -> tuple[Any, Any]:
    """The graph's CUgraph, and the graph itself if it is PyTorch's, or else None."""
    is_torch_graph = hasattr(graph, "capture_begin")
    if is_torch_graph:
        try:
            handle = graph.raw_cuda_graph()
        except (RuntimeError, AttributeError):
            raise CellFailure(
                "capture",
                "this CUDAGraph holds no graph that can be edited. Create it with "
                "torch.cuda.CUDAGraph(keep_graph=True), and capture into it first.",
            ) from None
    elif hasattr(graph, "graphExec"):  # CuPy's
        handle = graph.graph
    else:
        definition = getattr(graph, "graph_definition", graph)
        handle = getattr(definition, "handle", definition)
    if "Exec" in type(handle).__name__:
        raise CellFailure(
            "capture",
            "an executable graph cannot be edited. Pass what it was made from: the GraphBuilder, "
            "the GraphDefinition or the CUgraph.",
        )
    return driver.CUgraph(int(handle)), graph if is_torch_graph else None


def apply_table(rules: Sequence[Rule], graph: Any) -> dict[str, str]:
    try:
        handle, torch_graph = handles_of(graph)
    except CellFailure as failure:
        raise UsageError(f"Cannot apply the table: {failure}") from None
    name = checked(driver.cuDeviceGetName(256, checked(driver.cuCtxGetDevice())))
    model = name.partition(b"\0")[0].decode().lower()
    changed = {}
    for node in nodes.kernels_of(handle):
        launch = nodes.describe(node, most_blocks_per_sm=32)
        rule = rule_for(rules, model, nodes.key_of(node))
        if not rule or rule.policy == launch.policy:
            continue
        reason = nodes.why_left_alone(node, launch, [rule.policy], 0, rule.independent_blocks)
        if reason:
            log.warning("%s is left alone, as %s.", launch.node, reason)
        else:
            nodes.set_policy(node, rule.policy)
            changed[launch.symbol] = rule.policy
    if changed and torch_graph:
        torch_graph.instantiate()
    return changed
