"""`sweep --against`: two versions of the code, timed in the same rounds."""
