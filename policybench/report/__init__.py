"""Runs as people see them: the terminal, exported tables and plots."""
