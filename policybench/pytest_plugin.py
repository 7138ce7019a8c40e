"""Feed GPU event times into pytest-benchmark.

pytest loads this in every project that has policybench installed, so it imports next to nothing.
"""

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import pytest

from policybench.errors import NoGpuError, PolicybenchError
from policybench.model.policies import POLICIES


class GpuClock:
    """A timer that advances only when it is stepped, by the next sample."""

    def __init__(self, times_us: Sequence[float]) -> None:
        self._samples = itertools.cycle(times_us)
        self._seconds = 0.0

    def step(self) -> None:
        self._seconds += next(self._samples) / 1e6

    def gpu_seconds(self) -> float:
        return self._seconds


@pytest.fixture(params=list(POLICIES))
def cluster_policy(request: pytest.FixtureRequest) -> str:
    """Each policy in turn. Parametrize this name to choose others."""
    return request.param


@pytest.fixture
def gpu_benchmark(
    benchmark: Any, cluster_policy: str, request: pytest.FixtureRequest
) -> Callable[..., None]:
    """Like `benchmark`, in GPU time, once for each policy. Skips where there is no GPU.

    Call it with a function and the options of `policybench.measure`, or with the spec or settings
    of one cell of `policybench.sweep`.
    """
    from policybench.measuring import request as sweeps
    from policybench.measuring.in_process import time_policy

    try:
        sweeps.BACKEND.gpus()
    except NoGpuError as error:
        pytest.skip("needs a GPU: " + " ".join(str(error).splitlines()[1:2]).strip())

    def run(subject: Any = None, /, *, rounds: int = 200, **settings: Any) -> None:
        if benchmark.disabled and callable(subject) and not inspect.signature(subject).parameters:
            subject()  # as pytest-benchmark does, so that the test can check the result
        if benchmark.disabled:
            return benchmark(lambda: None)
        try:
            times_us, about = time_policy(subject, cluster_policy, rounds, **settings)
        except PolicybenchError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        clock = GpuClock(times_us)
        # The timer is set directly, as a test's own `benchmark` marker would override ours.
        if not hasattr(benchmark, "_timer"):
            pytest.fail("This pytest-benchmark cannot take a GPU timer. Install version 5.")
        benchmark._timer = clock.gpu_seconds
        benchmark.extra_info.update(about)
        benchmark.group = benchmark.group or _without_policy(request.node)
        # `pedantic`, because calibration would wait for ever on a timer that stands still.
        benchmark.pedantic(clock.step, rounds=len(times_us), iterations=1)

    return run


def _without_policy(test: Any) -> str:
    """A group name that puts the policies of one case in one table."""
    policy = test.callspec.params["cluster_policy"]
    case = "-".join(part for part in test.callspec.id.split("-") if part != policy)
    return f"{test.originalname}[{case}]" if case else test.originalname
