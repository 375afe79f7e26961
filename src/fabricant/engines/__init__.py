"""Engines turn a fabric, a schedule and a policy into a Run."""
