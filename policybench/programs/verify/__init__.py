"""`verify`: time a program with a policy table and without it."""
