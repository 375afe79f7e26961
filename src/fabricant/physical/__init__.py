"""Parts, cost and power."""
