"""Statistics over samples: DataFrames in, DataFrames out."""
