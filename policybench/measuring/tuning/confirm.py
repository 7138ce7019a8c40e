"""A worker's task: one replicate of the finalists, which take turns."""

import math
import random
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from policybench.gpu.interface import Backend, Device
from policybench.measuring.cell import check_policies, completed, ended
from policybench.measuring.rounds import Rounds, endless_orders, time_batch
from policybench.measuring.stopping import student
from policybench.measuring.tuning.candidates import TuningJob, conditions_of
from policybench.measuring.tuning.checks import Examiner
from policybench.model.cells import Cell
from policybench.model.measurement import Measurement

PASSES = 4
REFERENCE = -1
"""In place of a cell's index, for the launch that the finalists are held to."""
_SLOW_PASS_S = 0.5  # as with functions, each of which is captured again at its turn
_EXTRA_UNTIL_S = 0.15


def confirm(
    job: TuningJob,
    replicate: int,
    references: Mapping[int, Cell],
    backend: Backend,
    send: Callable[[Any], None],
) -> None:
    """`references` has the cells to measure, each with the launch that it is held to.

    It sends the topology, what it is `Busy` with, the measurements, and None. A cell that cannot be
    measured ends it early.
    """
    device = backend.open(job.gpu, (job.spec.seed, replicate))
    send(device.topology())
    examiner, rivals = Examiner(job, device, send), dict[Hashable, list[_Finalist]]()
    for cell in (job.cells[index] for index in references):
        conditions = conditions_of(cell, job.workloads[cell.kernel])
        rivals.setdefault(conditions, []).append(_Finalist(job, cell, replicate))
    for finalists in rivals.values():
        for finalist, count in _turns(
            job, finalists, random.Random(f"{job.spec.seed} {replicate}")
        ):
            blamed = replace(finalist.cell, index=REFERENCE)
            try:
                examiner.learn(references[finalist.cell.index], REFERENCE)
                blamed = finalist.cell
                finalist.take_turn(examiner, device, count)
            except Exception as error:
                send(ended(blamed, replicate, error))
                return send(None)
        for finalist in finalists:
            send(finalist.measurement())
    send(None)


class _Finalist:
    def __init__(self, job: TuningJob, cell: Cell, replicate: int) -> None:
        self.cell, self.rounds, self._job, self._replicate = cell, Rounds(), job, replicate
        self._orders = endless_orders(len(job.spec.arms), (job.spec.seed, replicate, cell.index))
        self._turns: list[Measurement] = []

    def take_turn(self, examiner: Examiner, device: Device, count: int) -> None:
        """Each turn stages it anew, as all the finalists at once might not fit in memory."""
        job, began_s, traced = self._job, time.perf_counter(), not (self._turns or self._replicate)
        trial = examiner.stage(self.cell, traced=traced)
        if not self._turns:
            check_policies(trial, job.spec)
        time_batch(trial, [*job.spec.arms.values()], [*islice(self._orders, count)], self.rounds)
        self._turns.append(
            completed(device, job, self.cell, self._replicate, trial, self.rounds, began_s, traced)
        )

    def measurement(self) -> Measurement:
        first, last = self._turns[0], self._turns[-1]
        elapsed_s = round(sum(turn.conditions["elapsed_s"] for turn in self._turns), 6)
        return replace(
            last,
            conditions={**last.conditions, "elapsed_s": elapsed_s},
            placement=first.placement,
            warnings=first.warnings,
            held_sms=[sms for turn in self._turns for sms in turn.held_sms],
        )

    def scatter(self) -> float:
        """The standard error of its quickest arm in this process, as a share of the mean."""
        by_arm = np.take_along_axis(
            np.array(self.rounds.times_us), np.argsort(self.rounds.orders), 1
        )
        quickest = by_arm[:, by_arm.mean(axis=0).argmin()]
        return float(quickest.std() / quickest.mean() / math.sqrt(len(quickest)))


def _turns(
    job: TuningJob, finalists: Sequence[_Finalist], rng: random.Random
) -> Iterator[tuple[_Finalist, int]]:
    """Whose turn it is, and for how many rounds. All get more while one's time is uncertain."""
    spec, arms = job.spec, len(job.spec.arms)
    done, wanted = 0, spec.rounds
    step = arms * math.ceil(wanted / PASSES / arms)
    while done < wanted:
        count, pass_began_s = min(step, wanted - done), time.monotonic()
        yield from ((finalist, count) for finalist in rng.sample(finalists, len(finalists)))
        done, now_s = done + count, time.monotonic()
        if now_s - pass_began_s > _SLOW_PASS_S:
            step = wanted
        if done == wanted and now_s < job.deadline_s:
            timing_s = sum(finalist.rounds.wall_s for finalist in finalists)
            reach = max(finalist.scatter() for finalist in finalists) * student(spec.replicates)
            if (
                reach / math.sqrt(spec.replicates) > spec.threshold / 2
                and timing_s < _EXTRA_UNTIL_S
            ):
                wanted, step = min(2 * done, spec.max_rounds), done
