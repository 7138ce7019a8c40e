"""Make a run from the logs of a watch: at its end, or later if it was stopped before that."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from policybench.analysis.results import Results
from policybench.api import publish
from policybench.api.run import Run, combined
from policybench.errors import PolicybenchError, UsageError
from policybench.measuring.storing import finished_run
from policybench.model.launches import LaunchKey
from policybench.model.presets import CAPTURED_SHAPES
from policybench.model.records import CallerRecord
from policybench.model.values import counted
from policybench.programs.capture.choice import chosen
from policybench.programs.capture.spec import write_specs
from policybench.programs.intercept import causes
from policybench.programs.intercept.log import Log, read_logs
from policybench.programs.intercept.program import program_name
from policybench.programs.kinds import Program, WatchedRun
from policybench.programs.watch.cells import Watched, by_gpu
from policybench.programs.watch.log_folder import Watch, WatchLogs
from policybench.store.folders import CAPTURE, gpu_folder_name, writing_to
from policybench.store.ownership import Busy, locked, make_private_folder, move_into_place, staging

_MOST_UNTIMED = 0.01
_DAMAGED = "A log is damaged, so launches may be missing. Watch again."
_SHARED = (
    "Another process was on the GPU, which can distort the ratios. "
    "If it was busy, watch again without it (see nvidia-smi)."
)
log = logging.getLogger("policybench")


class NothingTimed(PolicybenchError):
    pass


def run_from_logs(files: WatchLogs, watch: Watch) -> Run:
    """The logs are deleted once they have given all that they hold."""
    folders = files.replicates()
    logs = [list(read_logs(folder)) for folder in folders]
    every = [each for of_replicate in logs for each in of_replicate]
    gaps = [*map(causes.failed_write, folders), *(gap for each in every for gap in each.gaps)]
    is_damaged = any(each.is_damaged for each in every)
    gaps = [*filter(None, [*gaps, _untimed(every), _DAMAGED * is_damaged])]
    notes = [*gaps, *(note for each in every for note in each.notes), *watch.program.notes]
    program = msgspec.structs.replace(
        watch.program,
        notes=tuple(dict.fromkeys(notes)),
        has_gaps=bool(gaps),
        is_partial=any(each.has_rested or not each.has_ended for each in every),
    )
    with staging(files.run) as staged:
        parts = _store(staged, msgspec.structs.replace(watch, program=program), logs)
        home = move_into_place(staged) if parts else files.run
    error = None if parts else _nothing_timed(program, every, folders)
    gave_no_run = not parts and any(len(each.traced) or len(each.launches) for each in every)
    if is_damaged or gave_no_run or causes.is_written_to(folders):
        files.mark_as_read()
        log.warning("The logs are kept in %s.", folders[0].parent)
    else:
        files.delete()
    if error:
        raise error
    return combined([replace(part, path=home / folder) for folder, part in parts.items()])


def finish_stopped_watch(logs: Path) -> None:
    files = WatchLogs(logs)
    folder = logs.parent
    try:
        with locked(folder):
            if causes.is_written_to(files.replicates()):
                return log.warning("The program in %s is still being watched.", folder)
            log.warning("The watch in %s was stopped. Making its run from its logs.", folder)
            watch = files.load()
            if len(watch.program.exit_statuses) < len(files.replicates()):
                notes = (*watch.program.notes, "policybench was stopped before the program ended.")
                watch.program = msgspec.structs.replace(watch.program, notes=notes)
            run_from_logs(files, watch)
    except Busy:
        log.warning("%s is still being watched.", folder)
    except NothingTimed as error:
        log.warning("%s", error)
    except OSError as error:
        raise UsageError(
            f"Cannot make a run from the logs in {folder}: {error.strerror}. "
            "Copy that folder to a place that can be written to."
        ) from None


def _store(out: Path, watch: Watch, logs: Sequence[Sequence[Log]]) -> dict[str, Results]:
    """A run for each GPU that timed a kernel, by its folder in `out`. `logs` is by replicate."""
    name = program_name(watch.program.command)
    known = {gpu.uuid: gpu for gpu in watch.gpus}
    found = by_gpu(logs)
    parts = {}
    if found and watch.program.options.get("capture"):
        watch = _with_specs(out, watch, logs, found)
    for watched in found:
        gpu = replace(known.get(watched.gpu.uuid, watched.gpu), name=watched.gpu.name)
        cells, measurements = watched.measured(name)
        was_alone = gpu.uuid not in watch.shared_gpus
        notes = watch.program.notes if was_alone else (*watch.program.notes, _SHARED)
        meta = WatchedRun.new(
            created=watch.created,
            spec={"replicates": len(logs), **watch.method},
            gpu=gpu,
            packages=watch.packages,
            kernels={name: CallerRecord(None, None, launches=(*watched.launches.values(),))},
            git=watch.git,
            program=msgspec.structs.replace(
                watch.program, notes=notes, was_alone=was_alone, **watched.times()
            ),
        )
        folder = "" if len(found) == 1 else gpu_folder_name(gpu)
        windows = watched.windows.to_dict("list")
        parts[folder] = finished_run(out / folder, meta, cells, measurements, windows=windows)
        publish.publish(parts[folder], out / folder)
    return parts


def _with_specs(
    out: Path, watch: Watch, logs: Sequence[Sequence[Log]], found: Sequence[Watched]
) -> Watch:
    times_us: Counter[tuple[LaunchKey, bool]] = Counter()
    for watched in found:
        times_us.update(watched.times_by_launch())
    saved = [
        capture
        for of_replicate in logs
        for each in of_replicate
        for capture in each.captures.values()
    ]
    options = watch.program.options
    count = options.get("capture_shapes", CAPTURED_SHAPES)
    kept, notes = chosen(saved, times_us, options["capture"], count)
    with writing_to(out):
        if kept:
            make_private_folder(out / CAPTURE)
        specs = [path.relative_to(out) for path in write_specs(kept, out / CAPTURE)]
    program = msgspec.structs.replace(
        watch.program,
        captured=tuple(str(Path(".." if len(found) > 1 else "", each)) for each in specs),
        not_captured=tuple(notes),
    )
    return msgspec.structs.replace(watch, program=program)


def _untimed(logs: Sequence[Log]) -> str:
    timed = sum(len(each.traced) for each in logs)
    untimed = sum(each.untimed for each in logs)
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
    error.exit_status = status or 1
    error.signal = program.signal
    return error
