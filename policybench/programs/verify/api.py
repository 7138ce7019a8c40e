"""`policybench.verify`."""

import logging
import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from policybench.api.publish import publish
from policybench.api.run import Run
from policybench.errors import UsageError
from policybench.measuring import provenance
from policybench.measuring.progress import progress_bars
from policybench.measuring.storing import finished_run
from policybench.model import values
from policybench.model.metadata import GpuInfo
from policybench.model.policy_table import table_text
from policybench.model.records import CallerRecord
from policybench.model.rule import Rule
from policybench.model.spec import parse_seed
from policybench.model.values import counted
from policybench.programs.apply import rules_of
from policybench.programs.intercept.applied import Applied
from policybench.programs.intercept.library import library
from policybench.programs.intercept.program import as_text, parse_command, program_name
from policybench.programs.kinds import Verification, VerifiedRun
from policybench.programs.verify.judge import outcome
from policybench.programs.verify.metric import parse_metric
from policybench.programs.verify.runner import Runner
from policybench.programs.verify.sequential import looks
from policybench.store.folders import POLICY_TABLE, slug, writing_to
from policybench.store.ownership import claimed, move_into_place, staging

_FEWEST_PAIRS = 2
log = logging.getLogger("policybench")


def verify(
    table: Any,
    command: str | Sequence[str | PathLike[str]],
    *,
    metric: str | None = None,
    higher_is_better: bool = False,
    runs: int = 20,
    threshold: float = 0.005,
    seed: int | None = None,
    out: str | PathLike[str] | None = None,
    progress: bool = True,
) -> Run:
    """Run a program with a policy table and without it, and judge by the program's own time.

    `table` is a policy table's file, a Run or a run's folder. After a warm-up, the command runs in
    shuffled pairs until the verdict is clear, at most `runs` times on each side.

    The figure is wall time, or the number that the regular expression `metric` last finds in the
    program's output. `higher_is_better` says that this is a throughput. A difference counts if it
    is over `threshold`.

    The run is stored in `out`, by default a new folder under results/. See `Run.verified`.
    """
    rules = rules_of(table)
    words = parse_command(command)
    pattern = None if metric is None else parse_metric(metric)
    if values.flag("higher_is_better", higher_is_better) and not pattern:
        raise UsageError("--higher-is-better needs --metric, as less wall time is always better.")
    runs = values.integer("runs", runs, _FEWEST_PAIRS, 10_000)
    settings = Verification(as_text(words), metric, bool(higher_is_better), runs)
    method = {"seed": parse_seed(seed), "threshold": values.threshold("threshold", threshold)}
    if not rules:
        raise UsageError("The table is empty, so there is nothing to verify.")

    pairs: list[dict[str, Any]] = []
    with (
        claimed(values.path(out) if out else None, slug(f"verify {program_name(words)}")) as folder,
        tempfile.TemporaryDirectory() as scratch,
    ):
        (plain := Path(scratch, POLICY_TABLE)).write_text(table_text(rules), "utf-8")
        runner = Runner(words, library(Path(scratch)), plain, rules, pattern, folder)
        with progress_bars(progress) as (bars, draw):
            bar = bars.add_task("verify", total=runs, doing="warming up")
            draw()
            runner.run(with_table=False)
            applied = runner.run(with_table=True).applied
            assert applied
            gpu = _changed_gpu(applied)
            settings = _with_unused_rules(settings, applied, gpu)
            try:
                for pair in _pairs(runner, runs, random.Random(method["seed"])):
                    pairs.append(pair)
                    bars.update(bar, advance=1, doing=f"{len(pairs)} of at most {runs} pairs")
                    draw()
                    if _is_settled(pairs, settings, method["threshold"]):
                        break
            except BaseException as error:
                if isinstance(error, UsageError):
                    note = f"It was cut short: {str(error).partition(' Its output')[0]}"
                    settings = msgspec.structs.replace(settings, notes=(*settings.notes, note))
                if pairs:
                    path = _stored(folder, settings, method, gpu, rules, pairs).path
                    log.warning("Stored the %s so far in %s.", counted(len(pairs), "pair"), path)
                raise
            bars.update(bar, total=len(pairs))
            draw()
        return _stored(folder, settings, method, gpu, rules, pairs)


def _with_unused_rules(settings: Verification, applied: Applied, gpu: GpuInfo) -> Verification:
    by_rule = zip(applied.rules, applied.counts, strict=True)
    counts = [count for rule, count in by_rule if rule.gpu.lower() == gpu.name.lower()]
    unused = counts.count(0)
    notes = applied.notes
    if unused:
        notes.append(f"{unused:,} of the {counted(len(counts), 'rule')} changed no launch.")
    return msgspec.structs.replace(
        settings, notes=tuple(notes), is_mostly_unused=2 * unused > len(counts)
    )


def _changed_gpu(applied: Applied) -> GpuInfo:
    for log in applied.logs:
        for (device, _), site in log.sites.items():
            if site.other and log.changed_by_rule.any() and device in log.gpus:
                return log.gpus[device]
    raise UsageError(
        "\n".join(["The table changed no launch, so there is no verdict.", *applied.details()])
    )


def _pairs(runner: Runner, count: int, rng: random.Random) -> Iterator[dict[str, Any]]:
    for number in range(count):
        order = rng.sample([False, True], 2)
        figures = {with_table: runner.run(with_table) for with_table in order}
        before = figures[False]
        after = figures[True]
        yield {
            "pair": number,
            "table_first": order[0],
            "before": before.value,
            "after": after.value,
            "resolution": max(before.resolution, after.resolution),
            "before_wall_s": before.wall_s,
            "after_wall_s": after.wall_s,
        }


def _is_settled(pairs: list[dict[str, Any]], settings: Verification, threshold: float) -> bool:
    if len(pairs) not in looks(settings.runs):
        return False
    return outcome(pd.DataFrame(pairs), settings, threshold)["verdict"] != "unclear"


def _stored(
    folder: Path,
    settings: Verification,
    method: dict[str, Any],
    gpu: GpuInfo,
    rules: Sequence[Rule],
    pairs: list[dict[str, Any]],
) -> Run:
    name = program_name(settings.command)
    meta = VerifiedRun.new(
        created=provenance.now(),
        spec={"replicates": len(pairs), **method},
        gpu=gpu,
        packages=provenance.own_packages(),
        kernels={name: CallerRecord(None, None, launches=())},
        git=provenance.git_state(),
        verification=settings,
    )
    with staging(folder) as staged, writing_to(folder):
        results = finished_run(staged, meta, [], [], pairs=pairs)
        (staged / POLICY_TABLE).write_text(table_text(rules), "utf-8")
        publish(results, staged)
        return Run((replace(results, path=move_into_place(staged)),))
