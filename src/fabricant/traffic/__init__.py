"""The Schedule of transfers and compute, and collective algorithms."""
