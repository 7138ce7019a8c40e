"""A sweep from end to end: plan it, measure it into run folders, and publish the results."""
