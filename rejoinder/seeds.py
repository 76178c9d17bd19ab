"""Random streams named by where they are used, so that no result depends on timing or on which actor ran it."""

import hashlib


def derive_seed(*path: int | str) -> int:
    """A 63-bit seed for a path such as (seed, stage, step, chunk)."""
    return int.from_bytes(hashlib.blake2b(repr(path).encode(), digest_size=8).digest()) >> 1
