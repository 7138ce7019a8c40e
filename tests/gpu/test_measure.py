import numpy as np
import pytest

import policybench

pytestmark = pytest.mark.gpu

CODE = """
__device__ void work(float* out, int steps) {
  float x = threadIdx.x;
  for (int i = 0; i < steps; ++i) x = x * 0.999f + 1;
  out[blockIdx.x * blockDim.x + threadIdx.x] = x;
}
extern "C" __global__ void spin(float* out, int steps) { work(out, steps); }
extern "C" __global__ void __cluster_dims__(4) fours(float* out, int steps) { work(out, steps); }
"""
STEPS = np.int32(10_000)
TWO_PER_SM = 110_000


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def spinner(cupy, gpu):
    """A cuda.core launch of one full wave at two blocks per SM, hard-coded to SPREAD."""
    from cuda.bindings import driver
    from cuda.core import LaunchConfig, Program, ProgramOptions, launch

    options = ProgramOptions(arch="sm_{}{}".format(*gpu.compute_capability))
    kernel = Program(CODE, "c++", options).compile("cubin").get_kernel("spin")
    out = cupy.zeros(gpu.sm_count * 2 * 128, "float32")
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    driver.cuKernelSetAttribute(limit, TWO_PER_SM, kernel.handle, driver.CUdevice(gpu.index))

    def spin(stream, size=4, policy="SPREAD", blocks=gpu.sm_count * 2):
        config = LaunchConfig(
            blocks // size,
            size,
            128,
            TWO_PER_SM,
            cluster_scheduling_policy_preference=policy,
        )
        launch(stream, config, kernel, out.data.ptr, STEPS)

    return spin, out


def new_stream():
    from cuda.core import Device

    Device().set_current()
    return Device().create_stream()


def balancing(run):
    rows = run.verdicts.query("policy == 'LOAD_BALANCING'")
    return dict(zip(rows["params"], rows["verdict"], strict=True))


def test_the_kernel_that_gains_is_named_and_the_graph_keeps_the_gain(spinner, cupy):
    spin, out = spinner
    run = policybench.measure(lambda stream: (spin(stream, 2), spin(stream, 4)), out)
    assert list(run.kernels["cluster_shape"]) == ["2", "4"]
    assert set(run.kernels["policy"]) == {"SPREAD"} and set(run.kernels["occupancy"]) == {2}
    assert balancing(run) == {"node=spin": "same", "node=spin#2": "faster", "node=all": "faster"}
    assert "Best: LOAD_BALANCING for spin#2" in str(run) and "One replicate only" in str(run)
    assert run.placement["resident_clusters"].nunique() == 3

    graph, expected = run.graph(), out.copy()
    assert graph.policies == {"spin": "SPREAD", "spin#2": "LOAD_BALANCING"}
    out.fill(0)
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    graph.launch()
    start.record()
    for _ in range(50):
        graph.launch()
    end.record()
    end.synchronize()
    assert bool((out == expected).all())
    whole_us = run.verdicts.query("params == 'node=all'")["baseline_us"].min()
    assert cupy.cuda.get_elapsed_time(start, end) * 20 < 0.92 * whole_us


def test_a_stream_of_ones_own(spinner, tmp_path):
    spin, out = spinner
    stream = new_stream()
    policybench.measure(
        lambda: spin(stream), {"out": out}, stream=stream, out=tmp_path, l2="flushed"
    )
    assert balancing(policybench.load(tmp_path)) == {"node=spin": "faster"}


def test_a_cupy_kernel_with_declared_cluster_dims(cupy, gpu):
    kernel, blocks = cupy.RawKernel(CODE, "fours"), gpu.sm_count * 2 // 4 * 4
    kernel.max_dynamic_shared_size_bytes = TWO_PER_SM

    def fn():
        out = cupy.empty(blocks * 128, "float32")
        kernel((blocks,), (128,), (out, STEPS), shared_mem=TWO_PER_SM)
        return out + 1

    before = cupy.cuda.get_current_stream().ptr
    run = policybench.measure(fn)
    assert sorted(run.kernels["cluster_shape"]) == ["", "4"]
    assert balancing(run) == {"node=fours": "faster"}
    assert cupy.cuda.get_current_stream().ptr == before


def test_no_cluster_kernel_is_said(cupy):
    x = cupy.ones(100)
    run = policybench.measure(lambda: x * 2)
    assert (
        (run.summary["time_us"] > 0).all()
        and len(run.kernels) == 1
        and "no policy applies" in str(run)
    )


def test_an_array_changed_in_place_is_checked_and_put_back(spinner, cupy):
    spin, _ = spinner
    x = cupy.ones(1000, "float32")

    def fn(stream):
        spin(stream)
        x[::2] *= 2

    assert set(policybench.measure(fn, x[::2], reset=True, rounds=4).cells["status"]) == {"ok"}
    assert bool((x == 1).all())


def test_another_path_under_capture_is_measured_and_said(spinner, cupy):
    spin, _ = spinner
    x = cupy.zeros(10, "float32")

    def fn(stream):
        spin(stream)
        x.fill(2 if cupy.cuda.get_current_stream().is_capturing() else 1)

    run = policybench.measure(fn, x, rounds=4)
    assert run.cells["status"].item() == "ok" and "not that of a plain call" in str(run)


def test_every_call_starts_from_the_users_state(spinner, cupy):
    spin, _ = spinner
    hidden, total, table = cupy.ones((3, 1000), "float32")
    position, calls, once = cupy.zeros(1, "int64"), [], cupy.zeros(5)
    clipped = cupy.arange(-4.0, 4.0)

    def fn(stream):
        if not calls:
            once.fill(7)
        calls.append(None if cupy.cuda.get_current_stream().is_capturing() else position.item())
        spin(stream)
        hidden.__imul__(2), total.__iadd__(hidden), position.__iadd__(1), table.fill(3)
        cupy.maximum(clipped, 0, out=clipped)

    run = policybench.measure(fn, [hidden, table, clipped], rounds=4)
    assert calls == [0, 0, None] and run.cells["status"].item() == "ok"
    assert bool((hidden == 1).all() & (total == 1).all()) and position.item() == 0
    assert bool((table == 3).all() & (once == 7).all()) and clipped[0].item() == -4


def test_replaced_arrays_are_warned_of(spinner, cupy):
    spin, _ = spinner
    held = {"x": cupy.ones(8)}

    def fn(stream):
        spin(stream)
        held["x"] = held["x"] * 2

    assert "three calls further on" in str(policybench.measure(fn, rounds=4))
    assert bool((held["x"] == 8).all())


def test_a_small_kernel_in_a_long_step_is_judged_by_its_own_time(spinner, cupy):
    spin, _ = spinner
    x, y = cupy.ones((2, 2**28), "float32")

    def fn(stream):
        for _ in range(4):
            cupy.copyto(y, x)
        spin(stream)

    run = policybench.measure(fn)
    (row,) = run.verdicts.query("policy == 'LOAD_BALANCING'").itertuples()
    assert row.verdict == "faster" and row.ratio < 0.9 and row.graph_ratio > 0.98
    assert row.graph_us > 2000 and row.time_us == row.kernel_us < 100
    assert run.graph().policies == {"spin": "LOAD_BALANCING"}


def test_a_policy_under_which_the_grid_no_longer_fits_needs_the_users_word(spinner):
    spin, _ = spinner

    def fn(stream):
        spin(stream, policy="LOAD_BALANCING")

    assert "independent_blocks=True" in policybench.measure(fn).cells["reason"].item()
    assert balancing(policybench.measure(fn, independent_blocks=True)) == {"node=spin": "faster"}


def test_a_graph_from_cuda_core_or_a_raw_handle_is_not_changed(spinner):
    from cuda.bindings import driver

    spin, _ = spinner
    counter = driver.cuMemAlloc(4)[1]
    driver.cuMemsetD32(counter, 5, 1)
    builder = new_stream().create_graph_builder().begin_building()
    spin(builder)
    driver.cuMemsetD32Async(counter, 9, 1, builder.stream.handle)
    definition = builder.end_building().graph_definition
    for graph in (builder, definition, int(definition.handle)):
        run = policybench.measure(graph)
        assert run.kernels["policy"].item() == "SPREAD"
        assert run.graph().policies == {"spin": "LOAD_BALANCING"}
    value = np.zeros(1, np.int32)
    driver.cuMemcpyDtoH(value.ctypes.data, counter, 4)
    assert value.item() == 5
    with pytest.raises(policybench.UsageError, match="executable graph cannot be edited"):
        policybench.measure(builder.complete())


def test_a_conditional_node_is_named(spinner):
    spin, _ = spinner
    builder = new_stream().create_graph_builder().begin_building()
    body = builder.if_then(builder.create_condition(default_value=1)).begin_building()
    spin(body)
    body.end_building()
    with pytest.raises(policybench.UsageError, match="conditional node"):
        policybench.measure(builder.end_building())


@pytest.mark.parametrize("is_current", [True, False])
def test_a_green_context_is_measured_in(spinner, gpu, is_current):
    from cuda.bindings import driver
    from cuda.core import ContextOptions, Device, SMResourceOptions

    spin, _ = spinner
    whole = policybench.measure(lambda stream: spin(stream), rounds=4)
    (part,), _ = Device().resources.sm.split(SMResourceOptions(count=32))
    green = Device().create_context(ContextOptions(resources=[part]))
    stream = None if is_current else green.create_stream()
    try:
        Device().set_current(green if is_current else None)
        before = int(driver.cuCtxGetCurrent()[1])
        run = policybench.measure(lambda stream: spin(stream), stream=stream, rounds=4)
        assert int(driver.cuCtxGetCurrent()[1]) == before
    finally:
        Device().set_current()
    assert run.verdicts["time_us"].min() > 2 * whole.verdicts["time_us"].min()
    assert run.placement["resident_blocks"].max() <= 2 * part.sm_count


def test_functions_that_cannot_be_captured_say_why(spinner, cupy):
    spin, out = spinner
    other = new_stream()

    def on_default_stream(stream):
        spin(stream)
        with cupy.cuda.Stream.null:
            out.fill(1)

    for fn, message in [
        (lambda: spin(other), "no kernel on the captured stream"),
        (lambda stream: (spin(stream), spin(other)), "1 of the function's 2 launches"),
        (lambda stream: (spin(stream), stream.sync()), "it waits for the GPU"),
        (
            lambda stream: (spin(stream), out.sum().item()),
            r"waits for the GPU at .*test_measure\.py",
        ),
        (on_default_stream, "it uses the default stream"),
    ]:
        with pytest.raises(policybench.UsageError, match=message):
            policybench.measure(fn)
    assert balancing(policybench.measure(lambda stream: spin(stream))) == {"node=spin": "faster"}
    assert (cupy.ones(4) * 2).sum().item() == 8


def test_cublas_through_pytorch(torch):
    a, b = torch.randn(2, 4096, 4096, device="cuda", dtype=torch.bfloat16)
    with pytest.raises(policybench.UsageError, match="cannot be captured"):
        policybench.measure(lambda: (a @ b).sum().item())
    run = policybench.measure(lambda: torch.relu(a @ b), rounds=8)
    assert run.kernels["cluster_shape"].any() and set(run.cells["status"]) == {"ok"}

    # What the graph uses must not be handed out again.
    graph = run.graph()
    bystanders = [torch.ones_like(a) for _ in range(4)]
    a.normal_()
    graph.launch()
    torch.testing.assert_close(graph.result, torch.relu(a @ b))
    assert all((tensor == 1).all() for tensor in bystanders)


def test_cupys_own_refusal_to_capture_cublas_is_passed_on(cupy):
    a = cupy.ones((4096, 4096), "float16")
    try:
        a @ a
    except ImportError:
        pytest.skip("cuBLAS is not installed")
    with pytest.raises(policybench.UsageError, match="cuBLAS API during stream capture"):
        policybench.measure(lambda: a @ a)


def test_the_pytest_plugin(gpu_benchmark, benchmark, spinner):
    spin, out = spinner
    gpu_benchmark(lambda stream: spin(stream), outputs=out, rounds=20)
    assert benchmark.disabled or 10e-6 < benchmark.stats["mean"] < 200e-6


def test_a_kernel_that_runs_beside_another_is_judged_by_the_whole_graph(spinner):
    spin, _ = spinner
    graphs = {}
    for is_beside in (False, True):
        builder = new_stream().create_graph_builder().begin_building()
        first, second = builder.split(2) if is_beside else (builder, builder)
        spin(first, 4), spin(second, 2, blocks=132)
        graphs[is_beside] = (
            type(builder).join(first, second) if is_beside else builder
        ).end_building()
    alone, beside = (policybench.measure(graph) for graph in graphs.values())
    assert "Each kernel's own time" in str(alone) and "kernel_us" in alone.verdicts
    assert "Each kernel's own time" not in str(beside) and "kernel_us" not in beside.verdicts
