"""Errors that a user can act on. The command line prints the message and exits with the status."""


class PolicybenchError(Exception):
    """A problem whose message names the cause and the fix."""

    exit_status = 1
    signal = 0
    """If a signal killed the user's program, the command line ends by that signal too."""


class UsageError(PolicybenchError, ValueError):
    """A bad flag, spec, argument or file."""

    exit_status = 2


class NoGpuError(PolicybenchError, RuntimeError):
    """No usable GPU or CUDA install."""

    exit_status = 3
