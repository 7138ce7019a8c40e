"""A captured graph, and executable copies of it with other policies."""

import inspect
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cuda.bindings import driver
from cuda.core import Stream, StreamOptions

from policybench.gpu.bench import Bench
from policybench.gpu.calls import checked
from policybench.gpu.capture import nodes
from policybench.gpu.capture.libraries import Redirection, stream_handle
from policybench.gpu.capture.nodes import NodeType
from policybench.gpu.capture.strays import work_issued
from policybench.gpu.interface import CellFailure
from policybench.kernels.own.target import ALL, Callee, Launch

_OTHER_STREAM = (
    "Launch on the current stream of PyTorch or CuPy, or take the stream as the function's one "
    "argument, or pass yours as stream=."
)


@dataclass(frozen=True, eq=False)
class Replay:
    """A graph that is ready to launch. It reads and writes the memory that the function did."""

    handle: Any
    """The CUgraphExec."""
    policies: Mapping[str, str]
    """The policy of each cluster kernel."""
    result: Any = field(repr=False)
    """What the function returned when it was captured. Each launch writes its arrays again."""
    _source: "Graph" = field(repr=False)

    def launch(self, stream: Any = None) -> None:
        """On the given stream, or else on PyTorch's or CuPy's current one."""
        checked(driver.cuGraphLaunch(self.handle, stream_handle(stream, self._source.device_index)))


class Caller:
    """Calls the function with its work directed to one stream."""

    def __init__(self, bench: Bench, callee: Callee) -> None:
        self.card, self._owner = bench.card, callee.stream
        if callee.stream is None:
            # A blocking stream, so that work on the default stream fails the capture.
            self.stream = bench.card.create_stream(options=StreamOptions(nonblocking=False))
        elif (handle := stream_handle(callee.stream, bench.gpu.index)) > 2:
            self.stream = Stream.from_handle(handle)
        else:
            raise CellFailure(
                "capture", "the default stream cannot be captured. Leave out stream=."
            )
        self.libraries = Redirection(self.stream, bench.gpu.index)
        self.fn = partial(callee.fn, self.stream) if _takes_stream(callee.fn) else callee.fn

    def __call__(self) -> Any:
        self.card.sync()
        with self.libraries.active():
            result = self.fn()
        self.card.sync()
        return result


class Graph:
    def __init__(self, bench: Bench, caller: Caller) -> None:
        self.device_index, self._caller = bench.gpu.index, caller
        bench.card.sync()
        with caller.libraries.active(own_memory=True), work_issued() as issued:
            self._handle, self.result = _capture(caller.fn, caller.stream)
        weakref.finalize(self, driver.cuGraphDestroy, self._handle).atexit = False
        found = list(nodes.nodes_of(self._handle))
        _require_whole([kind for _, kind in found], len(issued))

        alike = defaultdict(list)
        for node, kind in found:
            if kind == NodeType.CU_GRAPH_NODE_TYPE_KERNEL:
                alike[nodes.describe(node, bench.most_blocks_per_sm)].append(node)
        self.launches: dict[str, Launch] = {}
        self.nodes: dict[str, list[Any]] = {}
        seen = Counter([ALL])
        for launch, its_nodes in alike.items():
            seen[launch.node] += 1
            label = launch.node if seen[launch.node] == 1 else f"{launch.node}#{seen[launch.node]}"
            self.launches[label] = replace(launch, node=label, count=len(its_nodes))
            self.nodes[label] = its_nodes

    def instantiate(self, policies: Mapping[str, str]) -> Replay:
        """Cluster kernels that `policies` does not name keep the policy that they came with."""
        chosen = {
            label: policies.get(label, k.policy) for label, k in self.launches.items() if k.cluster
        }
        for label, policy in chosen.items():
            for node in self.nodes[label]:
                nodes.set_policy(node, policy)
        replay = Replay(
            checked(driver.cuGraphInstantiate(self._handle, 0)), chosen, self.result, self
        )
        weakref.finalize(replay, driver.cuGraphExecDestroy, replay.handle).atexit = False
        return replay


def _takes_stream(fn: Callable[..., Any]) -> bool:
    try:
        inspect.signature(fn).bind()
    except TypeError:
        return True
    except ValueError:  # a built-in with no signature
        pass
    return False


def _capture(fn: Callable[[], Any], stream: Stream) -> tuple[Any, Any]:
    # Relaxed, so that the libraries may allocate.
    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    checked(driver.cuStreamBeginCapture(stream.handle, mode))
    result, cause = None, None
    try:
        result = fn()
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    finally:
        status, graph = driver.cuStreamEndCapture(stream.handle)
    if not cause and not status:
        return graph, result
    if not status:
        driver.cuGraphDestroy(graph)
    raise CellFailure(
        "capture",
        f"the function runs, but cannot be captured ({cause or status.name}). It must not wait for "
        "the GPU (synchronize, .item(), .get(), printing an array), draw PyTorch random numbers, "
        f"or use the default stream. {_OTHER_STREAM}",
    )


def _require_whole(kinds: list[Any], issued: int) -> None:
    if NodeType.CU_GRAPH_NODE_TYPE_KERNEL not in kinds:
        reason = f"the function launched no kernel on the captured stream. {_OTHER_STREAM}"
        raise CellFailure("capture", reason)
    captured = sum(
        kind.name.rpartition("_")[2] in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH") for kind in kinds
    )
    if issued > captured:
        raise CellFailure(
            "capture",
            f"{issued - captured} of the function's {issued} launches and copies went to a stream "
            f"that is not being captured. {_OTHER_STREAM}",
        )
    if NodeType.CU_GRAPH_NODE_TYPE_MEM_ALLOC in kinds:
        raise CellFailure(
            "capture",
            "the function allocates with cudaMallocAsync, and such a graph cannot be copied for "
            "each policy. Allocate beforehand.",
        )
