"""Failures that the command reports in a few lines, with no traceback."""


class RejoinderError(Exception):
    """A mistake in the input, or a condition that stops a run. The message says what to do about it."""


class Diverged(RejoinderError):
    """A model's numbers are no longer finite."""
