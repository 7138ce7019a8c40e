"""Runs over time: the regression gate, and trends."""

from policybench.tracking.gate import compare
from policybench.tracking.trends import history

__all__ = ["compare", "history"]
