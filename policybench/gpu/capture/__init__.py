"""Capture what a Python function launches into a graph, and replay it under other policies."""
