"""Failures that come from the machines, and not from the work."""


class StateLost(Exception):
    """A learner died, or weights that it had published did. Training goes back to its last checkpoint."""
