"""Compare what a kernel wrote with what it should have."""

from collections.abc import Sequence

import cupy

from policybench.gpu.interface import CellFailure
from policybench.kernels.workload import Output

# Written so that NaN is never close. It makes no temporaries, as outputs can be large.
_count_wrong = cupy.ElementwiseKernel(
    "T actual, T expected, float64 rtol, float64 atol",
    "raw uint64 tally",
    """
    const double a = actual, e = expected;
    if (!(actual == expected || fabs(a - e) < atol + rtol * fabs(e))) {
        atomicAdd(&tally[0], 1ULL);
        atomicMax(&tally[1], (unsigned long long)i);
    }
    """,
    "policybench_count_wrong",
)


def reset(outputs: Sequence[Output]) -> None:
    """Give each its start, or else set every bit (NaN), so that an earlier result cannot pass."""
    for output in outputs:
        if output.start is None:
            output.buffer.data.memset_async(0xFF, output.buffer.nbytes)
        else:
            cupy.copyto(output.buffer, output.start)


def wrong_values(output: Output) -> tuple[int, int]:
    """How many values are wrong, and the flat index of the last."""
    tally = cupy.zeros(2, cupy.uint64)
    _count_wrong(output.buffer, output.expected, output.rtol, output.atol, tally)
    count, last = tally.get().tolist()
    return count, last


def verify(outputs: Sequence[Output], policy: str) -> None:
    for output in outputs:
        count, last = wrong_values(output)
        if count:
            actual, expected = (a.ravel()[last].item() for a in (output.buffer, output.expected))
            raise CellFailure(
                "wrong_result",
                f"under {policy}, {count:,} of {output.buffer.size:,} values are wrong "
                f"(index {last} is {actual}, not {expected})",
            )
