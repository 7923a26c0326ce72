"""`evaluate` and `compare`, and their results."""
