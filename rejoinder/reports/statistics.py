"""How sure a difference between two systems is."""

from collections.abc import Hashable, Sequence

import numpy as np

_RESAMPLES = 2000


def paired_interval(differences: Sequence[float], dialogues: Sequence[Hashable]) -> tuple[float, float]:
    """A 95% bootstrap interval for the mean over turns. It resamples whole dialogues, whose turns go together."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(dialogues))}
    owners = [numbers[name] for name in dialogues]
    sums, sizes = np.bincount(owners, differences), np.bincount(owners)
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    low, high = np.quantile([sums[drawn].sum() / sizes[drawn].sum() for drawn in draws], [0.025, 0.975])
    return float(low), float(high)
