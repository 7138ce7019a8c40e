"""`tune`: list the candidates, search them in one process, and confirm the finalists in others."""
