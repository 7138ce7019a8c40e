"""Stage a cell of a kernel that policybench launches itself. `capture/` does so for a function."""
