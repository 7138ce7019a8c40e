from types import SimpleNamespace

import pytest

from policybench import NoGpuError
from policybench.gpu import environment
from policybench.gpu.interface import CellFailure
from tests.scripted import CARDS

GOOD = {"cuda-core": "1.3.1", "cuda-bindings": "13.5.1", "cupy-cuda13x": "14.2.0"}


@pytest.mark.parametrize(
    ("packages", "driver", "message"),
    [
        ({}, (13, 0), r'cuda-core is not installed.*pip install "\.\[cu13\]"'),
        (GOOD | {"cuda-core": "0.3.2"}, (13, 0), r"cuda-core 0\.3\.2 cannot set a policy"),
        (GOOD | {"cupy-cuda12x": "14.2.0"}, (13, 0), "pip uninstall cupy-cuda12x cupy-cuda13x"),
        (GOOD | {"cuda-bindings": "12.9.8"}, (13, 0), "for another CUDA version"),
        (GOOD, (12, 8), "need CUDA 13.*cu12"),
    ],
)
def test_each_problem_names_its_fix(monkeypatch, packages, driver, message):
    monkeypatch.setattr(environment, "cuda_packages", lambda: packages)
    monkeypatch.setattr(environment, "_driver_cuda_version", lambda: driver)
    with pytest.raises(NoGpuError, match=message):
        environment.require_gpus()


def test_a_card_without_clusters(monkeypatch, compiler):
    monkeypatch.setattr(environment, "_driver_cuda_version", lambda: (13, 0))
    monkeypatch.setattr("policybench.gpu.inventory.list_gpus", lambda: [CARDS[2]])
    with pytest.raises(NoGpuError, match=r"compute capability 8\.0.*9\.0 or later"):
        environment.require_gpus()


@pytest.mark.parametrize("prefix", ["GPU-", "MIG-", "nothing"])
def test_nvml_is_matched_by_uuid_and_what_it_lacks_is_null(monkeypatch, compiler, prefix):
    from policybench.gpu import inventory as monitor

    class Card:
        compute_running_processes = ("us", "them")

        def __init__(self, uuid):
            if uuid != f"{prefix}abc":
                raise LookupError

    monkeypatch.setattr(monitor.system, "Device", Card)
    reader = monitor.Monitor("abc")
    assert reader.constants()["memory_bytes"] is None and reader.conditions().sm_clock_mhz is None
    assert reader.conditions().other_processes == (None if prefix == "nothing" else 1)


def test_a_function_is_not_captured_unless_its_calls_can_be_counted(monkeypatch):
    pytest.importorskip("cuda.pathfinder")
    from policybench.gpu.capture import call_log

    taken = SimpleNamespace(cuptiSubscribe=lambda *_: 39)
    monkeypatch.setattr(call_log, "require_cupti", lambda: "libcupti.so")
    monkeypatch.setattr(call_log.ctypes, "CDLL", lambda _: taken)
    with pytest.raises(CellFailure, match=r"CUPTI is taken \(error 39\)"), call_log.logged_calls():
        pass
    monkeypatch.setattr(call_log, "IS_PROFILING", SimpleNamespace(get=lambda: True))
    with call_log.logged_calls() as calls:
        assert not calls.work
