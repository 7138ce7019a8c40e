"""The timing loop: rounds of launches between CUDA events, queued behind the gate."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import cupy
import numpy as np
from cuda.core import Device, Event, EventOptions, Stream

from policybench.gpu.interface import Traces
from policybench.gpu.timing.gate import Gate

Enqueue = Callable[[], None]


class Timer:
    """With `flush_bytes`, each launch follows a flush of that much L2."""

    held_sms: Sequence[list[int]] = ()
    """Only a timer with a neighbour uses this, or the `like_round` argument."""

    def __init__(self, card: Device, stream: Stream, flush_bytes: int = 0) -> None:
        self._card = card
        self._stream = stream
        self._flushes = bool(flush_bytes)
        self._gate = Gate(stream, card.compute_capability, flush_bytes)
        self._events: list[tuple[Event, Event]] = []

    def time(
        self,
        rounds: Sequence[Sequence[Enqueue]],
        before_each: Sequence[Enqueue] = (),
        are_warm: bool = False,
        like_round: int | None = None,
    ) -> list[list[float] | None]:
        """Microseconds for each launch; None for a round that the gate could not hold."""
        if not are_warm:
            self.warm_up(rounds[0][0], before_each)
        one_launch_per_burst = before_each or self._flushes
        bursts = (
            [[each] for launches in rounds for each in launches] if one_launch_per_burst else rounds
        )
        self._make_events(max(map(len, bursts)))
        try:
            times = iter(self._release(bursts, before_each))
        finally:
            self._gate.open()
        by_round: list[Any] = [list(islice(times, len(launches))) for launches in rounds]
        return [None if None in in_round else in_round for in_round in by_round]

    def warm_up(self, launch: Enqueue, before_each: Sequence[Enqueue]) -> None:
        """Launch once outside the gate: the first use loads a module, which waits for the GPU."""
        for enqueue in (*before_each, launch):
            enqueue()
        self._stream.sync()

    def prepare(self, before_each: Sequence[Enqueue]) -> None:
        """Leave the GPU as a timed launch finds it."""
        for step in before_each:
            step()
        self._gate.flush()

    def _release(
        self, bursts: Sequence[Sequence[Enqueue]], before_each: Sequence[Enqueue]
    ) -> list[float | None]:
        """Queue each burst behind the gate, and let it run."""
        times: list[float | None] = []
        next_ticket = self._close(before_each)
        for number, burst in enumerate(bursts, 1):
            events = self._events[: len(burst)]
            for enqueue, (start, end) in zip(burst, events, strict=True):
                self._stream.record(start)
                enqueue()
                self._stream.record(end)
            ticket = next_ticket
            if number < len(bursts):  # queued now, so that its flush starts as this burst ends
                next_ticket = self._close(before_each)
            self._gate.open(ticket)
            # The host stays idle now. Queueing more meanwhile adds up to 0.7 us to these launches.
            end.sync()
            held = self._gate.held(ticket)
            times += [round((end - start) * 1000, 3) if held else None for start, end in events]
        return times

    def _close(self, before_each: Sequence[Enqueue]) -> int:
        """Run the resets and close the gate. The flush comes last, as a reset fills the cache."""
        for step in before_each:
            step()
        return self._gate.close()

    def _make_events(self, pairs: int) -> None:
        while len(self._events) < pairs:
            options = EventOptions(timing_enabled=True)
            self._events.append(
                (self._card.create_event(options), self._card.create_event(options))
            )


TracedLaunch = Callable[[int], None]
"""Takes the address of the records to fill."""


def run_traced(
    timer: Any,
    rounds: Sequence[Sequence[TracedLaunch]],
    blocks: int,
    before_each: Sequence[Enqueue] = (),
) -> Traces:
    """Run traced launches through the timing loop, so they find the GPU as timed launches do."""
    records = cupy.zeros((len(rounds), len(rounds[0]), blocks, 3), cupy.uint64)
    addresses = itertools.count(records.data.ptr, records.strides[1])
    launches = [[partial(traced, next(addresses)) for traced in in_round] for in_round in rounds]
    timer.time(launches, before_each)
    traces = records.get().view(np.int64)
    first = traces[..., 1].min(axis=-1, keepdims=True)
    traces[..., 1] -= first
    traces[..., 2] -= first
    return traces
