"""The native library that goes into another program, and its Python side."""
