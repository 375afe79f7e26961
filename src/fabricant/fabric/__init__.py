"""The immutable graph, and the hardware catalogue."""
