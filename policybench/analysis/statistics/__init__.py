"""Estimates, intervals and verdicts. `core` needs no pandas, so that workers can use it."""
