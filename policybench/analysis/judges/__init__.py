"""The results of the kinds of run that are judged differently from a sweep."""
