"""The route of one replicate of the finalists, which take turns."""

import math
import random
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from policybench.analysis.statistics.core import Estimate
from policybench.measuring.replicate import whole_visit
from policybench.measuring.rounds import Exactly
from policybench.measuring.visits import Process, Visit, Visits
from policybench.model.cells import Cell
from policybench.model.measurement import Measurement
from policybench.tuning.candidates import TuningJob, conditions_of

TURNS = 4
REFERENCE = -1
"""Stands for a cell's index in the launch whose result the finalists must match."""
_SLOW_TURNS_S = 0.5  # as with functions, each of which is captured again at its turn
_MORE_ROUNDS_UNTIL_S = 0.15


def confirm(
    job: TuningJob, replicate: int, references: Mapping[int, Cell], process: Process
) -> Visits:
    """`references` has the cells to measure, each with the launch whose result it must match.

    A cell that cannot be measured ends the route early.
    """
    by_conditions: dict[Hashable, list[_Finalist]] = {}
    for index, reference in references.items():
        cell = job.cells[index]
        visit = replace(
            whole_visit(job, cell, replicate),
            reference=job.reference_if_needed(replace(reference, index=REFERENCE)),
        )
        conditions = conditions_of(cell, job.workloads[cell.kernel])
        by_conditions.setdefault(conditions, []).append(_Finalist(visit))
    for finalists in by_conditions.values():
        rng = random.Random(f"{job.spec.seed} {replicate}")
        for finalist, rounds in _turns(job, finalists, rng):
            measurement = yield finalist.next_turn(rounds)
            if measurement.ends_cell:
                return process.send(measurement)
            finalist.turns.append(measurement)
        for finalist in finalists:
            process.send(finalist.measurement())


class _Finalist:
    """A finalist is staged anew for each turn, as all of them might not fit in memory at once."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self.turns = list[Measurement]()

    def next_turn(self, rounds: int) -> Visit:
        visit = replace(self._visit, stopping=Exactly(rounds))
        return replace(visit, checked=(), is_traced=False) if self.turns else visit

    def measurement(self) -> Measurement:
        """All its turns, merged into one measurement."""
        first = self.turns[0]
        last = self.turns[-1]
        totals = {
            name: round(sum(turn.conditions[name] for turn in self.turns), 6)
            for name in ("lost_rounds", "timing_s", "elapsed_s")
        }
        by_round = {
            name: [each for turn in self.turns for each in getattr(turn, name)]
            for name in ("orders", "times_us", "held_sms")
        }
        return replace(first, status=last.status, conditions=last.conditions | totals, **by_round)  # type: ignore[arg-type]

    def relative_error(self) -> float:
        """The standard error of its quickest arm in this process, as a share of the mean."""
        whole = self.measurement()
        by_arm = np.take_along_axis(np.array(whole.times_us), np.argsort(whole.orders), 1)
        quickest = by_arm[:, by_arm.mean(axis=0).argmin()]
        mean = Estimate.of_mean(quickest.mean(), quickest.std(), len(quickest))
        return float(mean.error / mean.value)


def _turns(
    job: TuningJob, finalists: Sequence[_Finalist], rng: random.Random
) -> Iterator[tuple[_Finalist, int]]:
    """Each turn's finalist and rounds. All get more rounds while any one's time is uncertain."""
    spec = job.spec
    arms = len(job.spec.arms)
    done, wanted = 0, spec.rounds
    step = arms * math.ceil(wanted / TURNS / arms)
    while done < wanted:
        count = min(step, wanted - done)
        began_s = time.monotonic()
        yield from ((finalist, count) for finalist in rng.sample(finalists, len(finalists)))
        done = done + count
        now_s = time.monotonic()
        if now_s - began_s > _SLOW_TURNS_S:
            step = wanted
        if done == wanted and now_s < job.deadline_s:
            timing_s = sum(turn.conditions["timing_s"] for each in finalists for turn in each.turns)
            error = max(each.relative_error() for each in finalists) / math.sqrt(spec.replicates)
            is_uncertain = error * job.half_width_in_errors > spec.threshold / 2
            if is_uncertain and timing_s < _MORE_ROUNDS_UNTIL_S:
                wanted = min(2 * done, spec.max_rounds)
                step = done
