"""Ctrl-C and SIGTERM, when they come during an import."""

import importlib
import signal
import sys
from pathlib import Path

import pytest

import policybench

SWEEP = "sweep --kernel fma --waves 1 --replicates 1 --rounds 3 --out run"
MODULE = """
import pathlib, signal, time
try:
    signal.raise_signal({number})
    time.sleep({seconds})
    pathlib.Path("imported").touch()
except BaseException:
    {reaction}
"""


@pytest.fixture
def signalled(script, cli, monkeypatch, tmp_path):
    """Sweep, with a signal in the import that the main thread does meanwhile."""

    def run(number, reaction, seconds, cell_s=0.2):
        script(cell_s=cell_s)
        text = MODULE.format(number=int(number), reaction=reaction, seconds=seconds)
        Path("careless.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(
            "policybench.api.publish.preload_plotting",
            lambda: importlib.import_module("careless"),
        )
        return cli(SWEEP)

    yield run
    sys.modules.pop("careless", None)


@pytest.mark.parametrize("reaction", ["pass", "raise ImportError('initialization failed')"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_import_can_neither_drop_a_signal_nor_make_it_an_error(signalled, number, reaction):
    result = signalled(number, reaction, seconds=0.1)
    assert result.returncode == 128 + number and "--resume" in result.stderr
    assert not policybench.load("run").complete


def test_an_import_that_hangs_is_not_waited_for(signalled, monkeypatch):
    monkeypatch.setattr("policybench.cli.signals._MAX_DELAY_S", 0.1)
    assert signalled(signal.SIGTERM, "raise", seconds=20).returncode == 143
    assert not Path("imported").exists()


def test_an_ignored_ctrl_c_stays_ignored(signalled):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    assert signalled(signal.SIGINT, "raise", seconds=0, cell_s=0).returncode == 0
