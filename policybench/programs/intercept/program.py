"""Run a user's command with the library preloaded, and otherwise as a shell would."""

import errno
import os
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from policybench.errors import UsageError
from policybench.model.commands import masked_command, without_known_secrets
from policybench.programs.intercept.causes import note_taking_over
from policybench.programs.intercept.library import NAME
from policybench.programs.intercept.signals import signals_relayed, was_sigpipe_ignored

_OURS = (
    *("TABLE", "LOG", "CUPTI", "KERNELS", "SKIP_MS", "DURATION_MS", "SEED", "INDEPENDENT_BLOCKS"),
    *("CAPTURE", "CAPTURE_SHAPES", "CAPTURE_BYTES"),
)


def parse_command(given: object) -> list[str]:
    """A list of words, or text that is split as a shell would, without being run by one."""
    try:
        words = shlex.split(given) if isinstance(given, str) else given
    except ValueError:
        words = None
    if not isinstance(words, list | tuple) or not words:
        raise UsageError("command: give a program and its arguments, after --, with quotes closed.")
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
    if environment.get("LC_CTYPE") == "C.UTF-8" and not _was_started_with(b"LC_CTYPE=C.UTF-8"):
        del environment["LC_CTYPE"]  # Python sets it for itself where there is no locale
    preloads = environment.pop("LD_PRELOAD", "").replace(":", " ").split()
    others = " ".join(each for each in preloads if Path(each).name != NAME)
    return {**environment, "LD_PRELOAD": others} if others else environment


def _was_started_with(variable: bytes) -> bool:
    return variable in Path("/proc/self/environ").read_bytes().split(b"\0")


def preloading(library: Path, settings: Mapping[str, object]) -> dict[str, str]:
    """The environment for a program that is to load the library."""
    environment = without_library()
    ours = {f"POLICYBENCH_{name}": str(settings.get(name) or "") for name in _OURS}
    # Last, as a sanitizer that the user preloads insists on being first.
    preload = " ".join(filter(None, [environment.get("LD_PRELOAD"), str(library)]))
    return {**environment, **ours, "LD_PRELOAD": preload}


def as_text(command: Sequence[str]) -> tuple[str, ...]:
    """For storing and showing. An argument can hold secrets, and bytes that are not UTF-8."""
    words = (os.fsencode(word).decode("utf-8", "replace") for word in command)
    return masked_command([without_known_secrets(word) for word in words])


@dataclass(frozen=True)
class Ending:
    status: int
    """As a shell gives it: for a signal, 128 more than the signal's number."""
    signal: int
    """The one that killed the program, or 0."""
    asked_to_end: int
    """A signal such as SIGTERM that reached this process meanwhile, or 0."""
    wall_s: float


def run_program(command: Sequence[str], environment: Mapping[str, str], **streams: Any) -> Ending:
    note_taking_over()
    restores = not was_sigpipe_ignored()
    with signals_relayed() as relay:
        began_s = time.perf_counter()
        try:
            process = subprocess.Popen(
                command, env=environment, close_fds=False, restore_signals=restores, **streams
            )
        except OSError as error:
            fix = " A script needs a #! line." if error.errno == errno.ENOEXEC else ""
            raise UsageError(f"Cannot run {as_text(command)[0]}: {error.strerror}.{fix}") from None
        relay.send_to(process)
        code = process.wait()
        wall_s = time.perf_counter() - began_s
    return Ending(code if code >= 0 else 128 - code, max(-code, 0), relay.asked_to_end, wall_s)
