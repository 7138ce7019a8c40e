"""Turn cells into measurements, in worker processes that are allowed to fail."""
