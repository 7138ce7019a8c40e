"""The timing loop: rounds of launches between CUDA events, each round behind the gate."""

from collections import deque
from collections.abc import Callable, Sequence

from cuda.core import Device, Event, EventOptions, Stream

from policybench.gpu.gate import SLOTS, Gate

Enqueue = Callable[[], None]
_EventPair = tuple[Event, Event]


class Timer:
    def __init__(self, card: Device, stream: Stream) -> None:
        self._card = card
        self._stream = stream
        self._gate = Gate(stream, card.compute_capability)
        self._free: list[_EventPair] = []

    def time(
        self, rounds: Sequence[Sequence[Enqueue]], before_each: Sequence[Enqueue] = ()
    ) -> list[list[float] | None]:
        """Microseconds for each launch; None for a round that the gate could not hold."""
        # First use loads a module, which waits for the GPU: behind the gate that would stall.
        for enqueue in (*before_each, *rounds[0]):
            enqueue()
        self._stream.sync()

        # The host queues one round while the GPU runs another. A deeper queue slows launches.
        times: list[list[float] | None] = []
        in_flight: deque[tuple[int, list[_EventPair]]] = deque()
        for launches in rounds:
            if len(in_flight) == SLOTS:
                times.append(self._collect(*in_flight.popleft()))
            in_flight.append(self._queue(launches, before_each))
        return times + [self._collect(*queued) for queued in in_flight]

    def _queue(
        self, launches: Sequence[Enqueue], before_each: Sequence[Enqueue]
    ) -> tuple[int, list[_EventPair]]:
        pairs = [self._free.pop() if self._free else self._new_pair() for _ in launches]
        with self._gate.closed() as ticket:
            for enqueue, (start, end) in zip(launches, pairs, strict=True):
                for prepare in before_each:
                    prepare()
                self._stream.record(start)
                enqueue()
                self._stream.record(end)
        return ticket, pairs

    def _collect(self, ticket: int, pairs: list[_EventPair]) -> list[float] | None:
        pairs[-1][1].sync()
        times_us = [round((end - start) * 1000, 3) for start, end in pairs]
        self._free += pairs
        return times_us if self._gate.held(ticket) else None

    def _new_pair(self) -> _EventPair:
        options = EventOptions(timing_enabled=True)
        return self._card.create_event(options), self._card.create_event(options)
