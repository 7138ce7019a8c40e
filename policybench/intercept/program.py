"""Run a user's command with the library preloaded, and otherwise as a shell would."""

import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from policybench.errors import UsageError
from policybench.intercept.library import NAME
from policybench.model import values

_OURS = ("TABLE", "LOG", "CUPTI", "KERNELS", "SKIP_MS", "DURATION_MS", "SEED", "INDEPENDENT_BLOCKS")
_PASSED_ON = [signal.Signals[f"SIG{n}"] for n in ("INT", "QUIT", "TERM", "HUP", "USR1", "USR2")]
_SENDING_S = 0.05  # for a sender that goes through the processes one by one


def parse_command(given: object) -> list[str]:
    """A list of words, or text that is split as a shell would, without being run by one."""
    try:
        words = shlex.split(given) if isinstance(given, str) else given
    except ValueError:
        words = None
    if not isinstance(words, list | tuple) or not words:
        raise values.rejected("command", given, "a program and its arguments, after --")
    return [str(word) for word in words]


def program_name(command: Sequence[str]) -> str:
    """The script's name, rather than its interpreter's."""
    words = as_text(command)
    script = next((word for word in words if word.endswith((".py", ".sh"))), words[0])
    return Path(script).stem.replace(",", " ") or "program"


def without_library() -> dict[str, str]:
    """This environment, less any table that is already applied through it."""
    ours = {f"POLICYBENCH_{name}" for name in _OURS}
    environment = {name: value for name, value in os.environ.items() if name not in ours}
    preloads = environment.pop("LD_PRELOAD", "").replace(":", " ").split()
    others = " ".join(each for each in preloads if Path(each).name != NAME)
    return {**environment, "LD_PRELOAD": others} if others else environment


def preloading(library: Path, settings: Mapping[str, object]) -> dict[str, str]:
    """The environment for a program that is to load the library."""
    environment = without_library()
    ours = {f"POLICYBENCH_{name}": str(settings.get(name) or "") for name in _OURS}
    # Last, as a sanitizer that the user preloads insists on being first.
    preload = " ".join(filter(None, [environment.get("LD_PRELOAD"), str(library)]))
    return {**environment, **ours, "LD_PRELOAD": preload}


def as_text(command: Sequence[str]) -> tuple[str, ...]:
    """For storing. An argument can hold bytes that are not UTF-8."""
    return tuple(os.fsencode(word).decode("utf-8", "replace") for word in command)


def run_preloaded(command: Sequence[str], library: Path, settings: Mapping[str, object]) -> int:
    """Returns its exit status, which for a signal is 128 more than the signal's number."""
    environment = preloading(library, settings)
    started: list[subprocess.Popen[bytes]] = []
    with _signals_passed_to(started):
        try:
            started.append(subprocess.Popen(command, env=environment, close_fds=False))
        except OSError as error:
            raise UsageError(f"Cannot run {command[0]}: {error.strerror}.") from None
        status = started[0].wait()
    return status if status >= 0 else 128 - status


@contextmanager
def _signals_passed_to(started: Sequence[subprocess.Popen[bytes]]) -> Iterator[None]:
    """The program decides what a signal means, and this process outlives it to report."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    witness = _Witness()

    def pass_on(number: int, frame: object) -> None:
        if not witness.also_got(number):
            for process in started:
                process.send_signal(number)

    before = {
        number: signal.signal(number, pass_on)
        for number in _PASSED_ON
        if signal.getsignal(number) not in (signal.SIG_IGN, None)  # as under nohup
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        witness.close()


class _Witness:
    """An idle process in our group. A signal that reaches it has reached the program too.

    So it is with Ctrl-C and with most job schedulers, and a second one often means "quit now".
    """

    def __init__(self) -> None:
        self._start()

    def also_got(self, number: int) -> bool:
        time.sleep(_SENDING_S)
        with suppress(OSError):
            status = Path(f"/proc/{self._process and self._process.pid}/status").read_text()
            if int(status.partition("ShdPnd:")[2].split()[0], 16) >> (number - 1) & 1:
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
                "cat", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
            )
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
