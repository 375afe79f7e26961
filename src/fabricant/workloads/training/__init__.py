"""One training step of a dense model."""
