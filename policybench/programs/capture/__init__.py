"""From the launches that a watch saved to a spec for `sweep` and `tune`."""
