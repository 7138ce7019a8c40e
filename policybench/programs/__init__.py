"""`watch`, `apply` and `verify`: policies inside a program that is run unchanged."""
