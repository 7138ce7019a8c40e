"""For each kind of run, what its screen and its report say."""
