"""Triton hard-codes SPREAD. Find out whether that costs anything, and keep the gain.

Run this file to measure in one process. For fresh processes, parameters and a stored run:

    python -m policybench sweep --target examples/03_triton_matmul.py:make_fn --param n=2048,4096
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl

import policybench


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    n: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inner = tl.arange(0, 64)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(0, n, 64):
        left = tl.load(a + rows[:, None] * n + (k + inner)[None, :])
        right = tl.load(b + (k + inner)[:, None] * n + columns[None, :])
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16))


def make_fn(
    n: int = 4096, rows: int = 256, columns: int = 256, num_ctas: int = 4
) -> tuple[Callable[[], Any], torch.Tensor]:
    """The function to measure, and the array that it writes."""
    a, b, c = torch.randn(3, n, n, device="cuda", dtype=torch.float16)
    grid = (n // rows, n // columns)
    return lambda: matmul[grid](a, b, c, n, rows, columns, num_ctas=num_ctas), c


if __name__ == "__main__":
    fn, c = make_fn()
    run = policybench.measure(fn, outputs=c, name="matmul")
    print(run)

    # A second opinion from Triton's own timer, taking turns so that drift favours neither.
    graph = run.graph()
    turns = [
        [triton.testing.do_bench(f, rep=50) * 1000 for f in (fn, graph.launch)] for _ in range(8)
    ]
    before_us, after_us = torch.tensor(turns).mean(dim=0)
    print(f"\ndo_bench: {before_us:.1f} us as it was, {after_us:.1f} us with {graph.policies}")
