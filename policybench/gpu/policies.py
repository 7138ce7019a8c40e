"""The policies that a launch can ask for, and what is known about how each places a cluster."""

SHARES_SMS = {"DEFAULT": False, "SPREAD": False, "LOAD_BALANCING": True}
"""Whether the policy will put two blocks of one cluster on the same SM to make it fit."""

MOST_BLOCKS_PER_SM = 8
"""Hopper's limit for a cluster launch of any size. Other launches can have 32."""
