"""What is so: structure, bounds and the explanation of a run."""
