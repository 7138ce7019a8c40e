"""What `doctor` tries: the smallest real sweep, and building the native library."""

from contextlib import closing
from functools import partial
from threading import Event

from policybench.errors import NoGpuError
from policybench.gpu.environment import Finding
from policybench.measuring.engine import fresh_workers, messages_from
from policybench.measuring.job import make_job
from policybench.measuring.replicate import visit_each
from policybench.measuring.request import SWEEP_WORKER_MODULE, make_request
from policybench.measuring.visits import Pass
from policybench.model.metadata import GpuInfo

_ONE_CELL = {"kernel": "fma", "cluster_size": 2, "blocks_per_sm": 2, "waves": 1, "replicates": 1}


def try_gpu(gpu: GpuInfo) -> Finding:
    asked = make_request(_ONE_CELL, {})
    subject = f"GPU {gpu.index}"
    try:
        job = make_job(asked, gpu)
        passes = [Pass(job, 0, partial(visit_each, job, 0, {0: None}))]
        with closing(fresh_workers(asked.backend, Event(), SWEEP_WORKER_MODULE, 1)) as workers:
            _, result = messages_from(workers, passes)
    except NoGpuError as error:
        return Finding(subject, False, str(error).partition("\n")[0])
    if result.ends_cell:
        return Finding(subject, False, result.reason)
    state = {
        name: "unknown" if value is None else value for name, value in result.conditions.items()
    }
    return Finding(
        subject,
        True,
        f"a kernel ran under each policy; SM clock {state['sm_clock_mhz']} MHz, throttling: "
        f"{state['throttle_reasons'] or 'none'}, other processes: {state['other_processes']}",
    )
