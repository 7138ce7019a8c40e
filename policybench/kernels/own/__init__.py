"""Users' own workloads: CUDA source with its arguments, or a function that launches GPU work."""
