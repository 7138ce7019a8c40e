"""Plots. Each takes tables and returns a matplotlib figure, without touching pyplot."""
