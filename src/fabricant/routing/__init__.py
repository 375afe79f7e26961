"""Distances, hashing and spraying, on any graph."""
