"""The timing loop: rounds of launches between CUDA events, each round behind the gate."""

from collections.abc import Callable, Sequence

from cuda.core import Device, Event, EventOptions, Stream

from policybench.gpu.gate import Gate

Enqueue = Callable[[], None]


class Timer:
    def __init__(self, card: Device, stream: Stream) -> None:
        self._card = card
        self._stream = stream
        self._gate = Gate(stream, card.compute_capability)
        self._events: list[tuple[Event, Event]] = []

    def time(
        self, rounds: Sequence[Sequence[Enqueue]], before_each: Sequence[Enqueue] = ()
    ) -> list[list[float] | None]:
        """Microseconds for each launch; None for a round that the gate could not hold."""
        # First use loads a module, which waits for the GPU: behind the gate that would stall.
        for enqueue in (*before_each, rounds[0][0]):
            enqueue()
        self._stream.sync()
        return [self._round(launches, before_each) for launches in rounds]

    def _round(
        self, launches: Sequence[Enqueue], before_each: Sequence[Enqueue]
    ) -> list[float] | None:
        while len(self._events) < len(launches):
            options = EventOptions(timing_enabled=True)
            self._events.append(
                (self._card.create_event(options), self._card.create_event(options))
            )
        events = self._events[: len(launches)]
        with self._gate.closed():
            for enqueue, (start, end) in zip(launches, events, strict=True):
                for prepare in before_each:
                    prepare()
                self._stream.record(start)
                enqueue()
                self._stream.record(end)
        # The host stays idle now. Queueing the next round meanwhile delays launches of this one.
        events[-1][1].sync()
        if not self._gate.held():
            return None
        return [round((end - start) * 1000, 3) for start, end in events]
