"""What keeps an unsafe policy out of a graph. The driver is a mock, so these need no GPU."""

from dataclasses import dataclass, replace
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from policybench.errors import UsageError
from policybench.gpu.interface import DISAGREES, CellFailure
from policybench.model.axes import AXES
from policybench.model.cells import Cell
from policybench.model.launches import LaunchKey
from policybench.model.policies import POLICIES, UNSET
from policybench.model.rule import Rule
from policybench.workloads.function import cell_of
from policybench.workloads.workload import Unlaunchable

driver = pytest.importorskip("cuda.bindings.driver")

GRAPH, WHOLE_GPU, PARTITION = 2**20, 1, 2
FITS = {WHOLE_GPU: (62, 62, 66), PARTITION: (14, 14, 16)}
"""For each context, how many clusters run at once under each policy."""
DEFAULT, SPREAD, BALANCING = range(3)
USUAL = Cell(0, "step", (), tuple(axis.when_absent for axis in AXES))


@dataclass(eq=False)
class Kernel:
    """A node and its function in one. As it is, any policy is safe for it."""

    symbol: str = "gemm"
    clusters: int = 8
    policy: int = BALANCING
    cluster: int = 4
    is_cluster_declared: bool = False
    is_cooperative: bool = False
    context: int = WHOLE_GPU
    query_fails: bool = False
    kind: str = "KERNEL"

    def __int__(self):
        return id(self)

    def rule(self, policy="SPREAD", gpu="Mock GPU", **more):
        key = LaunchKey(self.symbol, (4 * self.clusters, 1, 1), (256, 1, 1), (4, 1, 1), 0)
        return Rule(gpu, key, policy, **more)


def capture(module):
    """Imported late, as it brings in CuPy."""
    pytest.importorskip("cupy")
    return import_module(f"policybench.gpu.capture.{module}")


def applied(rules, handle=GRAPH):
    return capture("given").apply_table(rules, handle)


@pytest.fixture
def graph(monkeypatch):
    """The nodes of the one graph that the driver knows."""
    kernels, contexts = [], [WHOLE_GPU]

    def params(k):
        sides = {"gridDimX": 4 * k.clusters, "blockDimX": 256}
        sides |= {f"{name}Dim{side}": 1 for name in ("grid", "block") for side in "YZ"}
        return 0, SimpleNamespace(func=k, ctx=k.context, sharedMemBytes=0, **sides)

    def node_attribute(k, which):
        if which > 10:  # its limits, of which an older driver knows none
            return 1, None
        x = 0 if k.is_cluster_declared else k.cluster
        return 0, SimpleNamespace(
            clusterDim=SimpleNamespace(x=x, y=int(x > 0), z=int(x > 0)),
            clusterSchedulingPolicyPreference=k.policy,
            cooperative=k.is_cooperative,
        )

    def function_attribute(which, k):
        is_side = k.is_cluster_declared and "REQUIRED_CLUSTER" in which.name
        return 0, is_side * (k.cluster if which.name.endswith("WIDTH") else 1)

    def set_attribute(k, which, value):
        k.policy = int(value.clusterSchedulingPolicyPreference)
        return (0,)

    def fit(k, config):
        """A failed query leaves any number behind."""
        policy = config.attrs[1].value.clusterSchedulingPolicyPreference
        return k.query_fails, FITS[contexts[-1]][int(policy)]

    calls = {
        "cuCtxGetCurrent": lambda: (0, contexts[-1]),
        "cuCtxGetDevice": lambda: (0, 0),
        "cuCtxPopCurrent": contexts.pop,
        "cuCtxPushCurrent": lambda context: (0, contexts.append(context)),
        "cuCtxSynchronize": lambda: (0,),
        "cuDeviceGetName": lambda size, device: (0, b"Mock GPU\0  "),
        "cuFuncGetAttribute": function_attribute,
        "cuFuncGetName": lambda k: (0, k.symbol.encode()),
        "cuGraphExecDestroy": lambda executable: (0,),
        "cuGraphGetNodes": lambda handle, count=0: (0, kernels, len(kernels)),
        "cuGraphInstantiate": lambda handle, flags: (0, [POLICIES[k.policy] for k in kernels]),
        "cuGraphKernelNodeGetAttribute": node_attribute,
        "cuGraphKernelNodeGetParams": params,
        "cuGraphKernelNodeSetAttribute": set_attribute,
        "cuGraphNodeGetType": lambda k: (0, SimpleNamespace(name=f"CU_GRAPH_NODE_TYPE_{k.kind}")),
        "cuOccupancyMaxActiveBlocksPerMultiprocessor": lambda *_: (0, 2),
        "cuOccupancyMaxActiveClusters": fit,
        "cuStreamCreate": lambda flags: (0, 0),
        "cuStreamDestroy": lambda stream: (0,),
    }
    for name, call in calls.items():
        monkeypatch.setattr(driver, name, call)
    return kernels


def staged(label=None, independent_blocks=False, is_tuned=False, **axes):
    """The cell of that kernel, or of all together. Its `recording` has the checks that it made."""
    recording = Mock(
        graph=capture("graph").Graph(GRAPH, 32), warnings=[], **{"check.return_value": ""}
    )
    recording.stream.handle = 0
    cell = cell_of(USUAL, recording.graph.launches.get(label)).at(**axes)
    target = Mock(independent_blocks=independent_blocks, is_tuned=is_tuned)
    return capture("trial").stage_recording(cell, target, recording, [UNSET, *POLICIES])


def launched_under(trial, policy):
    trial.check(policy)
    return trial.recording.check.call_args.args[0].handle


at_risk = pytest.mark.parametrize(
    "traits",
    [
        {"symbol": "ncclDevKernel_AllReduce"},
        {"is_cooperative": True},
        {"policy": 99},
        {"query_fails": True},
        {"clusters": 64},
        {"clusters": 16, "context": PARTITION},
    ],
    ids=["collective", "cooperative", "newer policy", "unknown fit", "tight", "tight partition"],
)


@at_risk
def test_a_table_changes_no_kernel_that_could_come_to_harm(graph, traits):
    graph += [Kernel(**traits), Kernel("safe")]
    before = graph[0].policy
    assert applied([k.rule() for k in graph]) == {"safe": "SPREAD"}
    assert [k.policy for k in graph] == [before, SPREAD]


@at_risk
def test_a_kernel_that_could_come_to_harm_is_not_measured(graph, traits):
    graph.append(Kernel(**traits))
    (label,) = capture("graph").Graph(GRAPH, 32).launches
    with pytest.raises(Unlaunchable):
        staged(label)


@pytest.mark.parametrize("is_tuned", [False, True])
def test_when_all_kernels_change_together_the_unsafe_one_stays(graph, is_tuned):
    graph += [Kernel(clusters=64), Kernel("safe")]
    trial = staged(is_tuned=is_tuned)
    assert launched_under(trial, "SPREAD") == ["LOAD_BALANCING", "SPREAD"]
    assert launched_under(trial, UNSET) == ["LOAD_BALANCING"] * 2


def test_the_users_word_frees_a_tight_grid_and_nothing_else(graph):
    graph += [Kernel(clusters=64), Kernel("together", is_cooperative=True)]
    rules = [k.rule("DEFAULT", independent_blocks=True) for k in graph]
    assert applied(rules) == {"gemm": "DEFAULT"}
    graph[0].policy = BALANCING
    assert launched_under(staged(independent_blocks=True), "SPREAD") == ["SPREAD", "LOAD_BALANCING"]


def test_a_rule_is_only_for_its_own_gpu_and_shape_and_for_a_change(graph):
    graph.append(kernel := Kernel())
    for rule in (
        kernel.rule(gpu="Another GPU"),
        replace(kernel, clusters=9).rule(),
        kernel.rule("LOAD_BALANCING"),
    ):
        assert applied([rule]) == {} and kernel.policy == BALANCING


def test_a_cluster_that_the_kernel_declares_counts_too(graph):
    graph += [Kernel(symbol, n, is_cluster_declared=True) for symbol, n in (("a", 64), ("b", 8))]
    assert applied([k.rule() for k in graph]) == {"b": "SPREAD"}


def test_pytorchs_graph_is_instantiated_again_once_it_has_changed(graph):
    graph.append(Kernel())
    torchs = Mock(**{"raw_cuda_graph.return_value": GRAPH})
    for _ in range(2):
        applied([graph[0].rule()], torchs)
    torchs.instantiate.assert_called_once()


def test_an_executable_is_not_taken_for_a_graph(graph):
    with pytest.raises(UsageError):
        applied([], driver.CUgraphExec(GRAPH))


@pytest.mark.parametrize("kind", ["CONDITIONAL", "MEM_ALLOC"])
def test_a_graph_that_allows_one_executable_is_refused(graph, kind):
    graph.append(Kernel())
    capture("nodes").require_copyable(GRAPH)
    graph.append(Kernel(kind=kind))
    with pytest.raises(CellFailure):
        capture("nodes").require_copyable(GRAPH)


def test_a_function_without_clusters_is_timed_as_it_is(graph):
    graph.append(Kernel(cluster=0))
    assert staged().labels == []


def test_a_kernel_that_has_another_shape_in_this_process_is_not_pooled(graph):
    graph.append(Kernel())
    assert staged("gemm", grid=8).facts.blocks == 32
    with pytest.raises(CellFailure):
        staged("gemm", grid=9)


def test_a_wrong_output_fails_the_cell(graph):
    graph.append(Kernel())
    trial = staged("gemm")
    trial.recording.check.return_value = "1 of 2 values are wrong"
    with pytest.raises(CellFailure, match="1 of 2 values") as failure:
        trial.check("SPREAD")
    assert failure.value.cause == "wrong_result"


def test_a_reference_with_no_outputs_vouches_for_nothing(graph):
    graph.append(Kernel())
    with pytest.raises(CellFailure) as failure:
        staged("gemm", is_tuned=True).expect_answer(Mock(outputs=[]))
    assert failure.value.cause == DISAGREES
