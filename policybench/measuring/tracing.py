"""Where the blocks of a cell went under each policy: the evidence behind `explain`."""

import statistics
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policybench.gpu.interface import Traces, Trial
from policybench.measuring.job import Job
from policybench.measuring.rounds import Rounds, round_orders
from policybench.model.cells import Cell
from policybench.model.measurement import KEPT_TRACES, means_us, pack_trace
from policybench.model.values import neighbour_parts

_ROUNDS = 12  # placement varies from launch to launch, so one trace may mislead
_ROUNDS_FOR_A_SMALL_DIFFERENCE = 6
_KEEP_TRACE_RATIO = 1.05  # arms this far apart are worth the space of a full trace
_MOST_BLOCKS = 50_000


def placement(
    trial: Trial, job: Job, cell: Cell, timed: Rounds, traces_a_tie: bool
) -> list[dict[str, Any]]:
    """A record for each policy. If the policies differ, it also holds a typical launch's trace."""
    policies = job.spec.policy
    means = means_us(timed.orders, timed.times_us)
    spread = means.max() / means.min()
    records: list[dict[str, Any]] = [
        {"policy": policy, "resident_clusters": _resident_clusters(trial, cell, policy)}
        for policy in policies
    ]
    keep_traces = len(job.cells) <= KEPT_TRACES or spread > _KEEP_TRACE_RATIO
    may_differ = spread > 1 + job.spec.threshold * 0.75
    if not (may_differ or keep_traces or traces_a_tie):
        return records
    count = _ROUNDS if keep_traces else _ROUNDS_FOR_A_SMALL_DIFFERENCE
    orders = _orders(len(policies), count)
    rounds = [[policies[arm] for arm in order] for order in orders]
    traces = trial.trace(rounds) if (trial.facts.blocks or 0) <= _MOST_BLOCKS else None
    if traces is None:
        return records
    launches = traces.reshape(orders.size, -1, 3)
    figures = summarize(
        launches,
        cell.cluster_size,
        (trial.facts.sm_count or job.gpu.sm_count) - neighbour_parts(cell["neighbour"])[1],
    )
    table = np.array(list(figures.values()))
    for arm, record in enumerate(records):
        arm_launches = np.flatnonzero(orders == arm)
        record.update(
            zip(figures, table[:, arm_launches].mean(axis=1).round(4).tolist(), strict=True)
        )
        if keep_traces:
            spans = figures["span_us"][arm_launches]
            record["trace"] = pack_trace(
                launches[arm_launches[np.abs(spans - spans.mean()).argmin()]]
            )
    return records


@cache
def _orders(arms: int, rounds: int) -> NDArray[np.int64]:
    return np.array(round_orders(arms, rounds, (0,)))


def _resident_clusters(trial: Trial, cell: Cell, policy: str) -> int | None:
    """How many clusters fit at once. With a neighbour, the median over the SMs that it held.

    The driver's count allows for a partition, but not for a neighbour.
    """
    alone = trial.resident_clusters.get(policy)
    if alone is None or not trial.topology:
        return alone
    left = map(trial.topology.beside, trial.held_sms[:33])
    counts = [
        each.resident_clusters(cell.cluster_size, trial.facts.occupancy or 1, policy)
        for each in left
    ]
    return min(alone, statistics.median_low(counts))


def summarize(traces: Traces, cluster_size: int, sm_count: int) -> dict[str, Any]:
    """Figures for each launch of `traces`, which is launches x blocks x (SM, start, end)."""
    sm, start, end = np.ascontiguousarray(np.moveaxis(traces, -1, 0))
    duration = end - start
    launches = len(traces)
    ids = sm.max() + 1
    slot = (sm + ids * np.arange(launches)[:, None]).ravel()
    blocks_on = np.bincount(slot, minlength=launches * ids).reshape(launches, ids)
    busy = np.bincount(slot, duration.ravel(), launches * ids)
    last_end = np.zeros(launches * ids, np.int64)
    np.maximum.at(last_end, slot, end.ravel())
    span = np.maximum(end.max(axis=1), 1)
    # Compare each rank's SM with the earlier ranks'. Sorting so many short rows is far slower.
    ranks = np.ascontiguousarray(sm.reshape(-1, cluster_size).T, np.int16)
    doubled = np.zeros(ranks.shape[1], bool)
    for rank in range(1, cluster_size):
        doubled |= (ranks[:rank] == ranks[rank]).any(axis=0)
    return {
        "sms_used": (blocks_on > 0).sum(axis=1),
        "most_blocks_on_one_sm": blocks_on.max(axis=1),
        "doubled_up": doubled.reshape(launches, -1).mean(axis=1),
        "idle_tail": 1 - last_end.reshape(launches, ids).sum(axis=1) / (sm_count * span),
        "first_wave_blocks": (start <= end.min(axis=1, keepdims=True)).sum(axis=1),
        "last_start_us": start.max(axis=1) / 1000,
        "mean_block_us": duration.mean(axis=1) / 1000,
        "longest_block_us": duration.max(axis=1) / 1000,
        "busiest_sm_us": busy.reshape(launches, ids).max(axis=1) / 1000,
        "span_us": span / 1000,
    }
