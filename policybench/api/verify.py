"""`policybench.verify`."""

import random
import tempfile
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from policybench.analysis.judges.verify import outcome
from policybench.analysis.statistics.sequential import looks
from policybench.api.apply import rules_of
from policybench.api.publish import publish
from policybench.api.run import Run
from policybench.errors import UsageError
from policybench.intercept.applied import Applied
from policybench.intercept.library import library
from policybench.intercept.program import as_text, parse_command, program_name
from policybench.measuring import provenance
from policybench.measuring.progress import progress_bars
from policybench.measuring.storing import finished_run
from policybench.measuring.verifying import Runner, parse_metric
from policybench.model import values
from policybench.model.kinds import Verification, VerifiedRun
from policybench.model.measurement import Measurement
from policybench.model.metadata import GpuInfo
from policybench.model.policies import UNSET
from policybench.model.policy_table import table_text
from policybench.model.records import CallerRecord
from policybench.model.rule import Rule
from policybench.model.spec import parse_seed
from policybench.model.values import counted
from policybench.store.folders import POLICY_TABLE, program_folder, writing_to
from policybench.workloads.function import cell_of, program_cell

_ARMS = (UNSET, "TABLE")
_FEWEST_PAIRS = 2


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
    rules, words = rules_of(table), parse_command(command)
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
        program_folder(out, f"verify {program_name(words)}") as folder,
        tempfile.TemporaryDirectory() as scratch,
    ):
        (plain := Path(scratch, POLICY_TABLE)).write_text(table_text(rules), "utf-8")
        runner = Runner(words, library(Path(scratch)), plain, rules, pattern)
        with progress_bars(progress) as (bars, draw):
            bar = bars.add_task("verify", total=runs, doing="warming up")
            draw()
            runner.run(with_table=False)
            gpu, notes = _what_changed(runner.run(with_table=True).applied)
            settings = msgspec.structs.replace(settings, notes=notes)
            try:
                for pair in _pairs(runner, runs, random.Random(method["seed"])):
                    pairs.append(pair)
                    bars.update(bar, advance=1, doing=f"{len(pairs)} of at most {runs} pairs")
                    draw()
                    if _is_settled(pairs, settings, method["threshold"]):
                        break
            except (KeyboardInterrupt, SystemExit):
                if len(pairs) >= _FEWEST_PAIRS:
                    _stored(folder, settings, method, gpu, rules, pairs)
                raise
            bars.update(bar, total=len(pairs))
            draw()
        return _stored(folder, settings, method, gpu, rules, pairs)


def _what_changed(applied: Applied | None) -> tuple[GpuInfo, tuple[str, ...]]:
    """The GPU on which the table changed a launch, and what there is to say about it."""
    assert applied
    unused = applied.counts.count(0)
    stale = f"{unused:,} of the {counted(len(applied.rules), 'rule')} changed no launch."
    notes = (*applied.notes, stale) if unused else tuple(applied.notes)
    for log in applied.logs:
        for (device, _), site in log.sites.items():
            if site.other and log.changed_by_rule.any() and device in log.gpus:
                return log.gpus[device], notes
    raise UsageError(
        "\n".join(["The table changed no launch, so there is no verdict.", *applied.details()])
    )


def _pairs(runner: Runner, count: int, rng: random.Random) -> Iterator[dict[str, Any]]:
    for number in range(count):
        order = rng.sample([False, True], 2)
        figures = {with_table: runner.run(with_table) for with_table in order}
        before, after = figures[False], figures[True]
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
        spec={"policy": _ARMS, "baseline": UNSET, "replicates": len(pairs), "rounds": 1, **method},
        arms=_ARMS,
        gpu=gpu,
        packages=provenance.own_packages(),
        kernels={name: CallerRecord(None, None, launches=())},
        git=provenance.git_state(),
        verification=settings,
    )
    measurements = []
    for pair in pairs:
        order = [1, 0] if pair["table_first"] else [0, 1]
        wall_us = [1e6 * pair["before_wall_s"], 1e6 * pair["after_wall_s"]]
        times_us = [wall_us[arm] for arm in order]
        measurements.append(Measurement(0, pair["pair"], "ok", orders=[order], times_us=[times_us]))
    results = finished_run(
        folder,
        meta,
        [cell_of(program_cell(name), None)],
        measurements,
        is_claimed=True,
        pairs=pairs,
    )
    with writing_to(folder):
        (folder / POLICY_TABLE).write_text(table_text(rules), "utf-8")
    publish(results, folder)
    return Run((results,))
