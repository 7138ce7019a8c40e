"""The timing loop: rounds of launches between CUDA events, queued behind the gate."""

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
        timed = list(zip(launches, self._events, strict=False))
        # Where each launch is prepared for, the host queues it while that preparation runs.
        for burst in [[each] for each in timed] if before_each else [timed]:
            for prepare in before_each:
                prepare()
            if not self._release(burst):
                return None
        return [round((end - start) * 1000, 3) for _, (start, end) in timed]

    def _release(self, burst: Sequence[tuple[Enqueue, tuple[Event, Event]]]) -> bool:
        """Queue launches behind the gate, and let them run. False if the gate gave up first."""
        with self._gate.closed():
            for enqueue, (start, end) in burst:
                self._stream.record(start)
                enqueue()
                self._stream.record(end)
        # The host stays idle now. Queueing more meanwhile adds up to 0.7 us to these launches.
        end.sync()
        return self._gate.held()
