"""The run format. docs/runs.md describes it."""
