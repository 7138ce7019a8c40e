"""One answer for all problem sizes: a small decision tree, and its code."""
