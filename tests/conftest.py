import functools
import gc
import os
import shlex
import signal
import sys
from pathlib import Path
from subprocess import CompletedProcess

import pandas as pd
import pytest
from hypothesis import settings

import policybench
from policybench.cli import main
from policybench.gpu.environment import examine
from policybench.measuring import request
from tests import forked
from tests.scripted import Scripted, repeatable_seeds

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # collect garbage less often, which makes the suite quicker

SMALL = {
    "kernel": ["fma"],
    "cluster_size": [2, 4, 16],
    "blocks_per_sm": [2],
    "waves": [1],
    "replicates": 2,
    "rounds": 8,
    "seed": 1,
}


@functools.cache
def problems():
    return {finding.subject: finding.detail for finding in examine()[0] if not finding.ok}


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests that time a GPU must have it to themselves."""
    return None if problems() else 0


def pytest_configure(config):
    """Idle OpenBLAS threads spin, which costs each new process half as much as its imports."""
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def in_the_foreground():
    """A shell's background job ignores these signals, and so would the processes of a test."""
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGQUIT: signal.SIG_DFL}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture(autouse=True)
def outside_xdist(monkeypatch):
    """pytest-benchmark turns itself off in a child pytest that takes itself for a worker."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


@pytest.fixture(autouse=True)
def unbroken_lines(monkeypatch):
    """Importing readline, as pytest does, puts COLUMNS into a child's environment."""
    monkeypatch.setenv("COLUMNS", "")


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr("secrets.randbits", repeatable_seeds())


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and problems():
        pytest.skip(f"needs a GPU: {next(iter(problems().values()))}")


@pytest.fixture(scope="session")
def h100():
    """Real timings: 144 cells x 4 arms x 10 processes x 64 rounds."""
    return pd.read_parquet(Path(__file__).parent / "data/h100-samples.parquet")


@pytest.fixture(scope="session")
def reference():
    return policybench.load(Path(__file__).parent.parent / "results/reference")


@pytest.fixture
def compiler():
    if "compiler" in problems():
        pytest.skip(problems()["compiler"])


@pytest.fixture
def nvcc(compiler):
    from policybench.gpu.compile import nvcc

    try:
        return nvcc.find((9, 0))[0]
    except nvcc.Missing as missing:
        pytest.skip(str(missing))


@pytest.fixture
def script(monkeypatch, tmp_path):
    """Call it to put a scripted backend in place. Plots are slow, so they are off unless asked."""
    monkeypatch.chdir(tmp_path)

    def install(plots=False, **lines):
        monkeypatch.setattr(request, "BACKEND", Scripted(**lines))
        monkeypatch.setattr("policybench.workers.process.subprocess", forked)
        if not plots:
            monkeypatch.setattr("policybench.api.publish.publish", lambda results, folder: None)

    return install


@pytest.fixture
def sweep():
    return lambda **settings: policybench.sweep(SMALL, progress=False, **settings)


@pytest.fixture
def cli(monkeypatch, capsys, caplog):
    """Run a command line in this process."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["policybench", *shlex.split(line)])
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        caplog.clear()
        with pytest.raises(SystemExit) as stopped:
            main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        stdout, stderr = capsys.readouterr()
        return CompletedProcess(line, stopped.value.code or 0, stdout, caplog.text + stderr)

    return run
