"""Stands in for `subprocess` where workers are started, and forks them from a warm process.

That saves each worker its imports. Tests that use `tests.drive` still get fresh interpreters.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from multiprocessing.reduction import DupFd

DEVNULL, TimeoutExpired = subprocess.DEVNULL, subprocess.TimeoutExpired
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    [
        "tests.forked",
        "tests.scripted",
        "policybench.tuning.search",
        "policybench.measuring.replicate",
    ]
)


class Descriptor:
    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        return detached, (DupFd(self.number),)


def detached(duplicate):
    return duplicate.detach()


def work(module, socket, log, environment):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = environment["PYTHONPATH"].split(os.pathsep)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.argv = [module, str(socket), str(os.getppid())]
    sys.modules.pop(module, None)
    runpy.run_module(module, run_name="__main__")


class Popen:
    def __init__(self, command, env, pass_fds, stdout, **_):
        files = Descriptor(pass_fds[0]), Descriptor(stdout.fileno())
        self._process = SERVER.Process(target=work, args=(command[-3], *files, env))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if timeout is None:
            self._process.kill()  # it may not have had the time to start its own process group
        self._process.join(timeout)

    def send_signal(self, number=signal.SIGKILL):
        os.kill(self.pid, number)
