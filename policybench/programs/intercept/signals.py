"""While a user's program runs, it decides what a signal means, and this process outlives it."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NAMES = ("INT", "QUIT", "TERM", "HUP", "USR1", "USR2", "ALRM", "VTALRM", "PROF", "XCPU", "IO")
_PASSED_ON = [signal.Signals[f"SIG{name}"] for name in _NAMES]
_ASKING_TO_END = _PASSED_ON[:4]
_HANDING_ON = ("sh", "bash", "dash", "zsh", "ksh", "systemd")
_SENDING_S = 0.05  # for a sender that goes through the processes one by one


class Relay:
    """Passes signals to the program, including one that came just before it started."""

    def __init__(self) -> None:
        self.asked_to_end = 0
        """The number of the signal that asked for that, if one did."""
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []

    def send_to(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        for number in self._early:
            process.send_signal(number)

    def received(self, number: int, inside: "_Witness", outside: "_Witness") -> None:
        if number in _ASKING_TO_END:
            self.asked_to_end = number
        if self._process is None:
            self._early.append(number)
            return
        time.sleep(_SENDING_S)
        has_reached_group = inside.also_got(number)
        has_reached_all = outside.also_got(number)
        if not (has_reached_group if _is_in_our_group(self._process) else has_reached_all):
            self._process.send_signal(number)


def _is_in_our_group(process: subprocess.Popen[bytes]) -> bool:
    """`timeout` and `setsid` leave it."""
    with suppress(ProcessLookupError):
        return os.getpgid(process.pid) == os.getpgrp()
    return False


@contextmanager
def signals_relayed() -> Iterator[Relay]:
    relay = Relay()
    if threading.current_thread() is not threading.main_thread():
        yield relay
        return
    inside = _Witness(process_group=None)
    outside = _Witness(process_group=0)
    before = {
        number: signal.signal(number, lambda number, _: relay.received(number, inside, outside))
        for number in _PASSED_ON
        if signal.getsignal(number) not in (signal.SIG_IGN, None)  # as under nohup
    }
    try:
        yield relay
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        inside.close()
        outside.close()


def was_sigpipe_ignored() -> bool:
    """Python ignores it from its start, so only a parent that hands on its own choice can tell."""
    with suppress(OSError):
        parent = os.getppid()
        name = Path(f"/proc/{parent}/comm").read_bytes().strip()
        return os.fsdecode(name) in _HANDING_ON and _has(parent, "SigIgn", signal.SIGPIPE)
    return False


def _has(process: int, field: str, number: int) -> bool:
    status = Path(f"/proc/{process}/status").read_text(errors="replace")
    mask = status.partition(f"{field}:")[2].split() or ["0"]
    return bool(int(mask[0], 16) >> (number - 1) & 1)


class _Witness:
    """An idle process, in our group or its own. What reaches it reaches a program placed alike.

    So it is with Ctrl-C and with most job schedulers, and a second one often means "quit now".
    """

    def __init__(self, process_group: int | None) -> None:
        self._group = process_group
        self._start()

    def also_got(self, number: int) -> bool:
        with suppress(OSError):
            if self._process and _has(self._process.pid, "ShdPnd", number):
                self.close()
                self._start()
                return True
        return False

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()

    def _start(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)  # so they stay pending in it
        with suppress(OSError):
            self._process = subprocess.Popen(
                "cat", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=self._group
            )
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
