"""Failures that come from the machines, and not from the work."""


class StateLost(Exception):
    """A learner died, or weights that it had published did. Training goes back to its last checkpoint."""


def fate(error: BaseException) -> str:
    """Say what became of an actor whose call ended in this error of Ray's."""
    from ray.exceptions import GetTimeoutError, OutOfMemoryError

    if isinstance(error, OutOfMemoryError):
        return "was killed because its node ran out of memory"
    return "hung" if isinstance(error, GetTimeoutError) else "died"
