"""The same sweep as Slurm jobs, one for each GPU type, through submitit."""

import logging
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from policybench.errors import PolicybenchError, UsageError
from policybench.measuring import runs
from policybench.measuring.job import select_gpus
from policybench.measuring.request import Request
from policybench.measuring.sweeping import Sweep
from policybench.model import values
from policybench.store.folders import META, slug, writing_to
from policybench.store.ownership import claimed

CLUSTER = "slurm"
LOGS = "slurm-logs"
T = TypeVar("T")
log = logging.getLogger("policybench")


@dataclass(frozen=True)
class Task:
    """What a job runs, each time that Slurm starts it."""

    request: Request
    out: Path
    gpu_type: str | None
    publish: Callable[[list[Path], Path], object]

    def __call__(self) -> Path | PolicybenchError:
        try:
            (gpu,) = select_gpus(self.request.backend.gpus(), None)
            # Named for the card: requeued on the same one, the job finds its run and resumes.
            # On another it starts afresh, since a run never mixes cards.
            folder = self.out / f"{slug(self.gpu_type or gpu.name)}-{gpu.uuid[:8]}"
            if (folder / META).exists():
                runs.resume(folder, progress=False, request_of=lambda meta: self.request)
            else:
                runs.start(Sweep, self.request, None, folder, progress=False)
            self.publish([folder], folder)
        except PolicybenchError as error:
            return error  # if raised, it would reach the submitter as a traceback
        return folder

    def checkpoint(self) -> Any:
        """Called on pre-emption and at the time limit. The journal already holds the state."""
        return _submitit().helpers.DelayedSubmission(self)


def submit(
    request: Request,
    options: Mapping[str, Any],
    out: Path | None,
    publish: Callable[[list[Path], Path], T],
) -> T:
    """Submit the jobs and wait. `publish` runs on each job's run, and at the end on them all."""
    gpu_types, parameters = _parse(options)
    submitit = _submitit()
    if CLUSTER == "slurm" and not shutil.which("sbatch"):
        raise UsageError("sbatch was not found. Use --slurm on a login node of the cluster.")
    with claimed(out, "slurm") as folder, writing_to(folder):
        out = folder.absolute()
        (out / LOGS).mkdir()  # which keeps others out, as the jobs may outlive this process

    jobs = []
    problems = []
    executor = submitit.AutoExecutor(out / LOGS, cluster=CLUSTER)
    for gpu_type in gpu_types:
        gres = f"gpu:{gpu_type}:1" if gpu_type else "gpu:1"
        executor.update_parameters(slurm_gres=gres, **parameters)
        try:
            jobs.append(executor.submit(Task(request, out, gpu_type, publish)))
            log.warning("Submitted job %s for %s.", jobs[-1].job_id, gres)
        except submitit.core.utils.FailedJobError as error:
            problems.append(f"Slurm refused the job for {gres}: {_last_line(error)}")
    if not jobs:
        shutil.rmtree(out / LOGS)
        raise UsageError("\n".join(problems))

    log.warning("Waiting. After Ctrl-C the jobs go on, and their runs land in %s.", out)
    folders = []
    for job in jobs:
        outcome = job.exception() or job.result()
        if isinstance(outcome, Path):
            folders.append(outcome)
        else:
            why = outcome if isinstance(outcome, PolicybenchError) else f"see {job.paths.stderr}"
            problems.append(f"Job {job.job_id} did not finish: {why}")
    if problems:
        raise PolicybenchError("\n".join([*problems, f"What was measured is in {out}."]))
    return publish(folders, out)


def _parse(options: Mapping[str, Any]) -> tuple[tuple[str | None, ...], dict[str, Any]]:
    allowed = ("partition", "constraint", "gpu_type", "minutes")
    given = {values.choice("slurm", k, allowed): v for k, v in options.items() if v is not None}
    parameters: dict[str, Any] = {
        "name": "policybench",
        "cpus_per_task": 2,  # the worker that measures, and its parent or its successor
        "timeout_min": values.integer("time (minutes)", given.get("minutes", 30), 3, 100_000),
    }
    for key in {"partition", "constraint"} & set(given):
        parameters[f"slurm_{key}"] = _word(key, given[key])
    if "gpu_type" in given:
        return values.axis("gpu_type", given["gpu_type"], _word), parameters
    return (None,), parameters


def _word(key: str, value: object) -> str:
    """Check a value that will end up in a shell script."""
    if not re.fullmatch(r"[\w.,:&|*()\[\]+-]+", str(value)):
        raise values.rejected(key, value, "a Slurm name or expression, without spaces or quotes")
    return str(value)


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]


def _submitit() -> Any:
    try:
        import submitit
    except ImportError:
        raise UsageError(
            'Slurm needs submitit. In the policybench folder, run: pip install ".[slurm]"'
        ) from None
    return submitit
