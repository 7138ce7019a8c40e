"""The judges of the kinds of run that are not judged as a sweep is."""
