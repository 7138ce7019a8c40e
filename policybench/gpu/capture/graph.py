"""A graph's kernels, and executable copies of it with other policies."""

import weakref
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from cuda.bindings import driver

from policybench.errors import UsageError
from policybench.gpu.calls import checked
from policybench.gpu.capture import libraries, nodes, overlap
from policybench.gpu.capture.nodes import Node
from policybench.gpu.interface import CellFailure
from policybench.model.launches import Launch
from policybench.workloads.function import ALL

_WORK = ("KERNEL", "MEMCPY", "MEMCPY_BATCH", "MEMSET", "GRAPH")


class Executable:
    def __init__(self, graph: Any) -> None:
        self.handle = checked(driver.cuGraphInstantiate(graph, 0))
        weakref.finalize(self, driver.cuGraphExecDestroy, self.handle).atexit = False

    def launch(self, stream: Any) -> None:
        checked(driver.cuGraphLaunch(self.handle, stream))


class Graph:
    """Launches of one kernel in one shape share a label, and change policy together."""

    def __init__(self, handle: Any, most_blocks_per_sm: int) -> None:
        self.handle = handle
        self._most_blocks_per_sm = most_blocks_per_sm
        alike = defaultdict(list)
        for node in nodes.kernels_of(handle):
            key = nodes.key_of(node), nodes.preferred_cluster(node)
            alike[key, nodes.describe(node, most_blocks_per_sm)].append(node)
        self.launches: dict[str, Launch] = {}
        self.nodes: dict[str, list[Node]] = {}
        seen = Counter([ALL])
        for (_, launch), its_nodes in alike.items():
            seen[launch.node] += 1
            label = launch.node if seen[launch.node] == 1 else f"{launch.node}#{seen[launch.node]}"
            self.launches[label] = replace(launch, node=label, count=len(its_nodes))
            self.nodes[label] = its_nodes
        self._in_force = {label: k.policy for label, k in self.launches.items() if k.cluster}
        self._edges: dict[int, list[overlap.Edge]] = {}
        self._verified: set[tuple[str, str]] = set()

    @classmethod
    def copy_of(cls, handle: Any, most_blocks_per_sm: int) -> "Graph":
        copy = cls(checked(driver.cuGraphClone(handle)), most_blocks_per_sm)
        weakref.finalize(copy, driver.cuGraphDestroy, copy.handle).atexit = False
        return copy

    def copy(self) -> "Graph":
        self.set_policies({})
        copy = self.copy_of(self.handle, self._most_blocks_per_sm)
        if copy.launches != self.launches:
            raise CellFailure("capture", "a copy of the graph reads back with other kernels")
        return copy

    def set_policies(self, policies: Mapping[str, str]) -> dict[str, str]:
        """Set the named cluster kernels' policies, and give the others their original ones.

        Returns the policy of every cluster kernel.
        """
        for label, in_force in self._in_force.items():
            policy = policies.get(label, self.launches[label].policy)
            if policy != in_force:
                for node in self.nodes[label]:
                    nodes.set_policy(node, policy)
                self._in_force[label] = policy
                self._verify(label, policy)
        return dict(self._in_force)

    def runs_alone(self, label: str) -> bool:
        """Whether nothing else in the graph can run beside any of those launches."""
        return all(self._node_runs_alone(node) for node in self.nodes[label])

    def _node_runs_alone(self, node: Node) -> bool:
        level = int(node.graph)
        everything = self._all_nodes
        if level not in self._edges:
            self._edges[level] = _edges_of(node.graph)
        work = [int(n.handle) for n in everything if int(n.graph) == level and n.kind in _WORK]
        if not overlap.runs_alone(int(node.handle), work, self._edges[level]):
            return False
        parents = (n for n in everything if n.kind == "GRAPH" and int(nodes.child_of(n)) == level)
        return all(map(self._node_runs_alone, parents))

    @cached_property
    def _all_nodes(self) -> list[Node]:
        return list(nodes.nodes_of(self.handle))

    def instantiate(self, policies: Mapping[str, str], calls: int = 1) -> Executable:
        """Each launch of it runs the graph `calls` times, one after another."""
        self.set_policies(policies)
        if calls == 1:
            return Executable(self.handle)
        chain = checked(driver.cuGraphCreate(0))
        try:
            last: list[Any] = []
            for _ in range(calls):
                added = driver.cuGraphAddChildGraphNode(chain, last, len(last), self.handle)
                last = [checked(added)]
            return Executable(chain)
        finally:
            driver.cuGraphDestroy(chain)

    def _verify(self, label: str, policy: str) -> None:
        """Read the policy, cluster and grid back, to check that the driver applied the change."""
        if (label, policy) not in self._verified:
            found = nodes.describe(self.nodes[label][0], self._most_blocks_per_sm)
            wanted = replace(self.launches[label], node=found.node, count=1, policy=policy)
            if found != wanted:
                raise CellFailure("capture", f"a node set to {wanted} reads back as {found}")
            self._verified.add((label, policy))


class Stopwatch:
    """A copy of a graph with an event on each side of some kernels, to time them in place."""

    def __init__(self, graph: Graph, labels: Iterable[str]) -> None:
        self.graph = graph.copy()
        self._events = [self._bracket(node) for each in labels for node in self.graph.nodes[each]]

    def elapsed_us(self) -> float:
        """The total time of those kernels, in the launch that has just completed."""
        return round(1000 * sum(checked(driver.cuEventElapsedTime(*e)) for e in self._events), 3)

    def _bracket(self, node: Node) -> tuple[Any, Any]:
        """Put an event before and after the node. On a side branch they could be recorded late."""
        kernel, graph = node.handle, node.graph
        before = _remove_edges(node, "Dependencies")
        after = _remove_edges(node, "DependentNodes")
        start, end = (checked(driver.cuEventCreate(0)) for _ in range(2))
        for event in (start, end):
            weakref.finalize(self, driver.cuEventDestroy, event).atexit = False
        first = checked(driver.cuGraphAddEventRecordNode(graph, before, len(before), start))
        last = checked(driver.cuGraphAddEventRecordNode(graph, [kernel], 1, end))
        sources = [first, *[last] * len(after)]
        targets = [kernel, *after]
        checked(
            _with_edge_data("cuGraphAddDependencies")(graph, sources, targets, None, len(targets))
        )
        return start, end


def _remove_edges(node: Node, side: str) -> list[Any]:
    """Remove the edges on one side of a node, and return the nodes that they led to."""
    query = _with_edge_data(f"cuGraphNodeGet{side}")
    count = checked(query(node.handle))[-1]
    if not count:
        return []
    others, edges, _ = checked(query(node.handle, count))
    itself = [node.handle] * count
    ends = (others, itself) if side == "Dependencies" else (itself, others)
    checked(_with_edge_data("cuGraphRemoveDependencies")(node.graph, *ends, edges, count))
    return list(dict.fromkeys(others))


def _edges_of(graph: Any) -> list[overlap.Edge]:
    query = _with_edge_data("cuGraphGetEdges")
    count = checked(query(graph))[-1]
    if not count:
        return []
    edges = zip(*checked(query(graph, count))[:3], strict=True)
    return [overlap.Edge(int(before), int(after), bool(data.type)) for before, after, data in edges]


def _with_edge_data(name: str) -> Any:
    return getattr(driver, f"{name}_v2", None) or getattr(driver, name)  # CUDA 12, or later


@dataclass(frozen=True, eq=False)
class Replay:
    """A graph that is ready to launch. It reads and writes the memory that the function did."""

    policies: Mapping[str, str]
    """The policy of each cluster kernel."""
    result: Any = field(repr=False)
    """What the function returned when it was captured. Each launch writes its arrays again."""
    _executable: Executable = field(repr=False)
    _torch_graph: Any = field(repr=False)
    """If set, this is launched instead, so that each launch draws new random numbers."""
    _device_index: int = field(repr=False)
    _owned: object = field(repr=False)

    @property
    def handle(self) -> Any:
        """The CUgraphExec."""
        return self._executable.handle

    def launch(self, stream: Any = None) -> None:
        """Launch the graph on `stream`, or else on PyTorch's or CuPy's current stream."""
        handle = libraries.stream_handle(stream, self._device_index)
        if driver.cuStreamIsCapturing(handle)[1]:
            raise UsageError(
                "This graph cannot be launched while another is being captured. Capture the "
                "function itself, with keep_graph=True in PyTorch, and pass that graph to measure."
            )
        if self._torch_graph is None:
            return self._executable.launch(handle)
        cuda = libraries.started_torch().cuda
        index = self._device_index
        with cuda.stream(
            cuda.ExternalStream(handle, index) if handle else cuda.default_stream(index)
        ):
            self._torch_graph.replay()
