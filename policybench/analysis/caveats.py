"""Warnings about a run's reliability, each of which says what to do."""

import math
from collections.abc import Iterator

import pandas as pd

from policybench.analysis.statistics.core import DIFFERENT, STALL
from policybench.analysis.verdicts import ONE_PROCESS
from policybench.model.metadata import Metadata
from policybench.model.values import counted
from policybench.store.tables import Tables

_STEADY_CLOCK = 0.95


def control_sentence(control: pd.DataFrame) -> str:
    wrong = control["verdict"].isin(DIFFERENT).sum()
    unclear = (control["verdict"] == "unclear").sum()
    return (
        f"Control (the baseline against itself): wrongly called different in {wrong} of "
        f"{counted(len(control), 'cell')}, unclear in {unclear}."
    )


def about_cells(cells: pd.DataFrame, verdicts: pd.DataFrame) -> Iterator[str]:
    if len(verdicts) and (single := (verdicts["replicates"] == 1).sum()):
        share = "" if single == len(verdicts) else f" This applies to {single:,} of the verdicts."
        yield ONE_PROCESS + share

    warned = cells.assign(warning=cells["warnings"].str.split("\n")).explode("warning")
    warned = warned[warned["warning"].fillna("") != ""]
    # Cells of one kernel differ in the counts that a warning quotes, and one example is enough.
    kinds = warned.assign(kind=warned["warning"].str.replace(r"\b\d[\d,]*", "", regex=True))
    for _, alike in kinds.groupby("kind", sort=False):
        yield f"{', '.join(alike['kernel'].unique())}: {alike['warning'].iloc[0]}"


def about_conditions(meta: Metadata, tables: Tables) -> Iterator[str]:
    cells, conditions = tables.cells, tables.conditions

    def affected(rows: pd.Series) -> str:
        return counted(conditions.loc[rows, "cell"].nunique(), "cell")

    reasons = conditions["throttle_reasons"].fillna("")
    # NVML also gives reasons for not going above the full clock, which cost nothing.
    is_at_full_clock = (
        conditions["sm_clock_mhz"] >= (meta.gpu.max_sm_clock_mhz or math.inf) * 0.99
    ).fillna(False)
    reasons = reasons.mask(
        is_at_full_clock & reasons.str.fullmatch("(,?(reliability|board_limit))+"), ""
    )
    if (reasons != "").any():
        names = ", ".join(sorted({name for text in reasons for name in text.split(",") if name}))
        yield (
            f"The GPU was throttled ({names}) during {affected(reasons != '')}. "
            "Check its cooling and power limit."
        )
    throttled = (cells["status"] == "throttled").sum()
    if throttled:
        yield (
            f"The GPU ran far below its full clock in every replicate of "
            f"{counted(throttled, 'cell')}, so the verdicts there are unclear."
        )
    clocks = conditions["sm_clock_mhz"].dropna()
    if len(clocks) and clocks.min() < _STEADY_CLOCK * clocks.max():
        yield (
            f"The SM clock moved between {clocks.min()} and {clocks.max()} MHz. "
            "The policies are interleaved, so ratios are not affected, but times from different "
            "cells may not be comparable."
        )
    shared = conditions["other_processes"].fillna(0) > 0
    if shared.any():
        yield (
            f"Other processes were on the GPU during {affected(shared)}. "
            "If they were busy, measure again without them (see nvidia-smi)."
        )
    if len(conditions) and conditions["sm_clock_mhz"].isna().all():
        yield "NVML gave no readings, so throttling and other processes could not be detected."


def about_samples(meta: Metadata, conditions: pd.DataFrame, stalls: int) -> Iterator[str]:
    lost = conditions["lost_rounds"].sum()
    if lost:
        yield f"The host stalled, which cost {counted(lost, 'round')}. Is the machine overloaded?"
    if stalls:
        yield (
            f"Left out as stalls: {counted(stalls, 'lone sample')}, over {STALL} times as long as "
            "is usual for the cell. If it happens again under one policy, look at Run.samples."
        )
    for name, record in meta.kernels.items():
        if record.compiler_warnings:
            yield f"The compiler warns about {name}:\n{record.compiler_warnings[0]}"
