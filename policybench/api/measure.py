"""`policybench.measure`."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from policybench.api import publish
from policybench.api.run import Run, StrPath
from policybench.errors import PolicybenchError
from policybench.gpu.environment import require_driver
from policybench.measuring.in_process import job_in_process
from policybench.measuring.provenance import describe
from policybench.measuring.replicate import measure_cell
from policybench.measuring.request import request_for_function
from policybench.measuring.storing import finished_run
from policybench.model import values
from policybench.model.kinds import MeasuredRun
from policybench.store.ownership import claimed, move_into_place, staging


def measure(
    fn: Any,
    outputs: Any = (),
    *,
    stream: Any = None,
    reset: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    name: str | None = None,
    device: object = None,
    out: StrPath | None = None,
    independent_blocks: bool = False,
    **settings: Any,
) -> Run:
    """Time what `fn` launches under each policy, in this process, without changing it.

    `fn` is called twice, and a third time to capture it in a CUDA graph. If it takes an argument,
    that is the cuda.core stream to launch on; `stream` captures a stream of your own instead. It
    can also be a graph: a torch.cuda.CUDAGraph(keep_graph=True), cuda.core's, or a CUgraph.

    Every call and launch starts from the arrays as they are now, and they are put back at the end.
    `outputs`, alone or in a list or dict, and the arrays that it returns must come out the same
    under every policy, within `rtol` and `atol`. `reset` restores even arrays that are only
    written before each launch. `independent_blocks` says that no block waits for another cluster.

    `settings` are `policy`, `baseline`, `rounds`, `max_rounds`, `seed`, `threshold` and the
    conditions, such as `l2`, as for `sweep`.

    The run is stored only if `out` is given. Print it for the advice; `Run.kernels` lists what was
    found, and `Run.graph()` is the graph with the winning policies.
    """
    settings.update(outputs=outputs, stream=stream, reset=reset, rtol=rtol, atol=atol, name=name)
    request = request_for_function(fn, {**settings, "independent_blocks": independent_blocks})
    with ExitStack() as stack:
        folder = None if out is None else stack.enter_context(claimed(values.path(out), ""))
        require_driver(request.backend.gpus())
        with job_in_process(request, device) as (job, gpu):
            meta = describe(MeasuredRun, request.backend, job).with_topology(gpu.topology())
            # Each partition takes a capture of its own, so its cells go together.
            cells = sorted(job.cells, key=lambda cell: cell["sms"] or 0)
            measurements = [measure_cell(gpu, job, cell) for cell in cells]

        staged = stack.enter_context(staging(folder)) if folder else None
        results = finished_run(staged, meta, job.cells, measurements)
        if staged:
            publish.publish(results, staged)
            results = replace(results, path=move_into_place(staged))
    failed = [measurement for measurement in measurements if measurement.status == "failed"]
    if failed and not any(measurement.orders for measurement in measurements):
        raise PolicybenchError(f"Cannot measure {job.cells[0].kernel}: {failed[0].reason}")
    (target,) = job.workloads.values()
    winners = dict(zip(results.changes["node"], results.changes["policy"], strict=True))
    return Run((results,), partial(gpu.replay, target, (), winners))
