"""The flow-level engine: exact weighted max-min sharing."""
