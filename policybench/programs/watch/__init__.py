"""From the logs of a watched program to a run: its launches, their times, and its windows."""
