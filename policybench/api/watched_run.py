"""Make a run from the logs of a watch: at its end, or later if it was stopped before that."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from policybench.api import publish
from policybench.api.run import Run, combined
from policybench.errors import PolicybenchError, UsageError
from policybench.intercept import causes
from policybench.intercept.log import Log, read_logs
from policybench.intercept.program import program_name
from policybench.measuring.capturing.choice import chosen
from policybench.measuring.capturing.spec import write_specs
from policybench.measuring.storing import finished_run
from policybench.measuring.watching.cells import ARMS, Watched, by_gpu
from policybench.model.kinds import Program, WatchedRun
from policybench.model.launches import LaunchKey
from policybench.model.presets import CAPTURED_SHAPES
from policybench.model.records import CallerRecord
from policybench.model.values import counted
from policybench.store.folders import CAPTURE, gpu_folder_name, writing_to
from policybench.store.watch_logs import Watch, WatchLogs

_MOST_UNTIMED = 0.01
_SHARED = (
    "Another process was on the GPU, which can distort the ratios. "
    "If it was busy, watch again without it (see nvidia-smi)."
)
log = logging.getLogger("policybench")


class NothingTimed(PolicybenchError):
    pass


def run_from_logs(files: WatchLogs, watch: Watch) -> Run:
    """The logs are removed once they have given all that they hold."""
    folders = files.replicates()
    logs = [list(read_logs(folder)) for folder in folders]
    every = [each for own in logs for each in own]
    gaps = [*map(causes.failed_write, folders), *(gap for each in every for gap in each.gaps)]
    gaps = [*filter(None, [*gaps, _untimed(every)])]
    notes = [*gaps, *(note for each in every for note in each.notes), *watch.program.notes]
    program = msgspec.structs.replace(
        watch.program,
        notes=tuple(dict.fromkeys(notes)),
        has_gaps=bool(gaps),
        is_partial=any(each.has_rested or not each.has_ended for each in every),
    )
    run = stored_run(files.run, msgspec.structs.replace(watch, program=program), logs)
    error = None if run else _nothing_timed(program, every, folders)
    files.remove()
    if error:
        raise error
    assert run
    return run


def finish_stopped_watch(folder: Path) -> None:
    files = WatchLogs(folder)
    try:
        with files.locked() as is_ours:
            if not is_ours:
                return log.warning("%s is still being watched.", folder)
            log.warning("The watch in %s was stopped. Making its run from its logs.", folder)
            watch = files.load()
            if len(watch.program.exit_statuses) < len(files.replicates()):
                notes = (*watch.program.notes, "policybench was stopped before the program ended.")
                watch.program = msgspec.structs.replace(watch.program, notes=notes)
            run_from_logs(files, watch)
    except NothingTimed as error:
        log.warning("%s", error)
    except OSError as error:
        raise UsageError(
            f"Cannot make a run from the logs in {folder}: {error.strerror}. "
            "Copy that folder to a place that can be written to."
        ) from None


def stored_run(out: Path, watch: Watch, logs: Sequence[Sequence[Log]]) -> Run | None:
    """`logs` has those of each replicate. There is no run if no kernel was timed."""
    name, known = program_name(watch.program.command), {gpu.uuid: gpu for gpu in watch.gpus}
    found, parts = by_gpu(logs), []
    if found and watch.program.options.get("capture"):
        watch = _with_specs(out, watch, logs, found)
    for watched in found:
        gpu = replace(known.get(watched.gpu.uuid, watched.gpu), name=watched.gpu.name)
        cells, measurements = watched.measured(name, watch.method["seed"])
        rounds = [len(each.orders) for each in measurements if each.orders] or [0]
        spec: dict[str, Any] = {
            "kernel": [name],
            "params": {name: {}},
            "policy": ARMS[:-1],
            "baseline": ARMS[0],
        }
        spec |= {"replicates": len(logs), "rounds": min(rounds), "max_rounds": max(rounds)}
        was_alone = gpu.uuid not in watch.shared_gpus
        notes = watch.program.notes if was_alone else (*watch.program.notes, _SHARED)
        meta = WatchedRun.new(
            created=watch.created,
            spec=spec | watch.method,
            arms=ARMS,
            gpu=gpu,
            packages=watch.packages,
            kernels={name: CallerRecord(None, None, launches=(*watched.launches.values(),))},
            git=watch.git,
            program=msgspec.structs.replace(
                watch.program, notes=notes, was_alone=was_alone, **watched.times()
            ),
        )
        folder = out if len(found) == 1 else out / gpu_folder_name(gpu)
        windows = watched.windows.to_dict("list")
        parts.append(
            finished_run(folder, meta, cells, measurements, is_claimed=True, windows=windows)
        )
        publish.publish(parts[-1], folder)
    return combined(parts) if parts else None


def _with_specs(
    out: Path, watch: Watch, logs: Sequence[Sequence[Log]], found: Sequence[Watched]
) -> Watch:
    times_us: Counter[tuple[LaunchKey, bool]] = Counter()
    for watched in found:
        times_us.update(watched.times_by_launch())
    saved = [capture for own in logs for each in own for capture in each.captures.values()]
    options = watch.program.options
    count = options.get("capture_shapes", CAPTURED_SHAPES)
    kept, notes = chosen(saved, times_us, options["capture"], count)
    with writing_to(out):
        specs = [path.relative_to(out) for path in write_specs(kept, out / CAPTURE)]
    program = msgspec.structs.replace(
        watch.program,
        captured=tuple(str(Path(".." if len(found) > 1 else "", each)) for each in specs),
        not_captured=tuple(notes),
    )
    return msgspec.structs.replace(watch, program=program)


def _untimed(logs: Sequence[Log]) -> str:
    timed, untimed = sum(len(each.traced) for each in logs), sum(each.untimed for each in logs)
    if not timed:
        untimed += sum(each.unfinished for each in logs)
    if untimed <= _MOST_UNTIMED * timed:
        return ""
    return (
        f"CUPTI dropped {untimed:,} of {counted(timed + untimed, 'kernel')}, or gave them no "
        "times. It does so when GPU memory is short, and under confidential computing."
    )


def _nothing_timed(program: Program, logs: Sequence[Log], folders: list[Path]) -> NothingTimed:
    if program.notes:
        why = " ".join(program.notes)
    elif not logs and folders:
        why = causes.why_no_log(folders[-1], program.command)
    elif any(len(each.launches) for each in logs):
        why = "The program ended before CUPTI had handed over the times of its launches."
    else:
        is_limited = program.options.get("skip") or program.options.get("duration")
        why = "It launched none" + (
            " while it was watched. Check --skip and --duration." if is_limited else "."
        )
    status = program.exit_statuses[-1] if program.exit_statuses else None
    ending = "" if status is None else f"; the program's exit status was {status}"
    error = NothingTimed(f"Not measured: no kernel was timed{ending}. {why}")
    error.exit_status, error.signal = status or 1, program.signal
    return error
