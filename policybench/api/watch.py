"""`policybench.watch`. The program starts before pandas is imported."""

import importlib
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from policybench.errors import PolicybenchError
from policybench.intercept.library import library
from policybench.intercept.log import Log, read_logs
from policybench.intercept.program import as_text, parse_command, program_name, run_preloaded
from policybench.measuring import request
from policybench.model import values
from policybench.model.kinds import Program, WatchedRun
from policybench.model.metadata import GpuInfo
from policybench.model.presets import THRESHOLD
from policybench.model.records import CallerRecord
from policybench.model.spec import parse_seed
from policybench.store.folders import (
    gpu_folder_name,
    program_folder,
)
from policybench.workers.process import cores

if TYPE_CHECKING:
    from policybench.api.run import Run
_SPARE_CORES = 4  # with fewer, importing beside the program could disturb it


def watch(
    command: str | Sequence[str | PathLike[str]],
    *,
    replicates: int = 1,
    skip: float = 0,
    duration: float | None = None,
    kernel: str | Sequence[str] | None = None,
    threshold: float = THRESHOLD,
    seed: int | None = None,
    independent_blocks: bool = False,
    out: str | PathLike[str] | None = None,
) -> "Run":
    """Run a program unchanged, and compare the policies on its cluster launches where they run.

    Launches get policies at random, and a policy wins if the GPU then gets the program's work done
    sooner. `skip` is the seconds of warm-up to leave alone, from when
    a process starts CUDA, and `duration` the seconds to watch after that. `kernel` selects symbols
    that contain one of those patterns. `independent_blocks` says that no block waits for another
    cluster. `replicates` repeats the command, for as long as it succeeds.

    The run is stored in `out`, by default a new folder under results/, with its policy table.
    `Run.meta["program"]["exit_statuses"]` says how the program ended; that raises nothing.
    """
    words = parse_command(command)
    replicates = values.integer("replicates", replicates, 1, 1000)
    seed = parse_seed(seed)
    patterns = () if kernel is None else values.axis("kernel", kernel, lambda _, word: str(word))
    options: dict[str, Any] = {
        "skip": values.number("skip", skip, 0, 1e7),
        "duration": None if duration is None else values.number("duration", duration, 0.01, 1e7),
        "kernel": list(patterns),
        "independent_blocks": values.flag("independent_blocks", independent_blocks),
    }
    method = {"seed": seed, "threshold": values.threshold("threshold", threshold)}
    gpus, cupti = request.BACKEND.gpus(), request.BACKEND.cupti()
    settings = {
        "CUPTI": cupti,
        "SKIP_MS": round(1000 * options["skip"]),
        "DURATION_MS": round(1000 * (options["duration"] or 0)),
        "KERNELS": "\n".join(patterns),
        "INDEPENDENT_BLOCKS": int(options["independent_blocks"]),
    }
    statuses: list[int] = []
    logs: list[list[Log]] = []
    with program_folder(out, program_name(words)) as folder, ThreadPoolExecutor(1) as pool:
        if cores() >= _SPARE_CORES:
            pool.submit(importlib.import_module, "policybench.api.publish")
        while len(statuses) < replicates and not any(statuses):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                own = {**settings, "LOG": scratch, "SEED": seed + len(statuses)}
                statuses.append(run_preloaded(words, library(Path(scratch)), own))
                logs.append(list(read_logs(Path(scratch))))
        pool.shutdown()
        notes = dict.fromkeys(note for each in logs for log in each for note in log.notes)
        program = Program(as_text(words), options, tuple(statuses), notes=tuple(notes))
        return _stored(folder, program, logs, method, gpus)


def _stored(
    out: Path,
    program: Program,
    logs: list[list[Log]],
    method: dict[str, Any],
    gpus: Sequence[GpuInfo],
) -> "Run":
    import msgspec

    from policybench.api.publish import publish
    from policybench.api.run import combined
    from policybench.measuring import provenance
    from policybench.measuring.storing import finished_run
    from policybench.measuring.watching.cells import ARMS, by_gpu

    if not (found := by_gpu(logs)):
        raise _nothing_timed(program, used_cuda=any(logs))
    name, known, parts = program_name(program.command), {gpu.uuid: gpu for gpu in gpus}, []
    for watched in found:
        gpu = replace(known.get(watched.gpu.uuid, watched.gpu), name=watched.gpu.name)
        cells, measurements = watched.measured(name, method["seed"])
        rounds = [len(each.orders) for each in measurements if each.orders] or [0]
        spec: dict[str, Any] = {
            "kernel": [name],
            "params": {name: {}},
            "policy": ARMS[:-1],
            "baseline": ARMS[0],
        }
        spec |= {"replicates": len(logs), "rounds": min(rounds), "max_rounds": max(rounds)}
        meta = WatchedRun.new(
            created=provenance.now(),
            spec=spec | method,
            arms=ARMS,
            gpu=gpu,
            packages=provenance.packages(request.BACKEND),
            kernels={name: CallerRecord(None, None, launches=(*watched.launches.values(),))},
            git=provenance.git_state(),
            program=msgspec.structs.replace(program, **watched.times()),
        )
        folder = out if len(found) == 1 else out / gpu_folder_name(gpu)
        parts.append(
            finished_run(folder, meta, cells, measurements, windows=watched.windows.to_dict("list"))
        )
        publish(parts[-1], folder)
    return combined(parts)


def _nothing_timed(program: Program, used_cuda: bool) -> PolicybenchError:
    why = " ".join(program.notes) or (
        "It launched none while it was watched. Check --skip and --duration."
        if used_cuda
        else "It never started CUDA, or did so where LD_PRELOAD does not reach, as in a container."
    )
    status = program.exit_statuses[-1]
    error = PolicybenchError(f"No kernel was timed; the program's exit status was {status}. {why}")
    error.exit_status = status or 1
    return error
