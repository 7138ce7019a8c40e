"""`tune` over many sizes: time a sample, fit a heuristic, and try that on other sizes."""
