"""Wins, losses and ties between two agents, by a judge or by people."""

from typing import Any

import numpy as np


def tally(verdicts: np.ndarray) -> dict[str, Any]:
    """Return the shares of wins (1), losses (−1) and ties (0), and the share of wins among the decided.

    Each has its 95% Wilson interval. A share of none is left out.
    """
    from scipy.stats import binomtest

    win, lose, tie = (int((verdicts == sign).sum()) for sign in (1, -1, 0))
    counts = {"win": (win, len(verdicts)), "lose": (lose, len(verdicts)), "tie": (tie, len(verdicts))}
    counts = {name: pair for name, pair in (counts | {"preferred": (win, win + lose)}).items() if pair[1]}
    intervals = {name: [*map(float, binomtest(*pair).proportion_ci(method="wilson"))] for name, pair in counts.items()}
    return {
        "count": len(verdicts),
        **{name: part / whole for name, (part, whole) in counts.items()},
        "intervals": intervals,
    }


def fleiss_kappa(votes: np.ndarray) -> float | None:
    """Return the raters' agreement over [items, counts of each answer], or None where chance explains everything.

    Items with one vote are left out.
    """
    votes = votes[votes.sum(1) > 1]
    if not len(votes):
        return None
    raters = votes.sum(1)
    observed = ((votes * (votes - 1)).sum(1) / (raters * (raters - 1))).mean()
    chance = ((votes.sum(0) / votes.sum()) ** 2).sum()
    return None if chance == 1 else float((observed - chance) / (1 - chance))


def with_interval(figures: dict[str, Any], name: str) -> str:
    """One of a tally's shares."""
    if name not in figures:
        return ""
    low, high = figures["intervals"][name]
    return f"{figures[name]:.0%} [{low:.0%}, {high:.0%}]"
