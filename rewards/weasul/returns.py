"""What WeaSuL adds to the mix of rewards before it becomes the advantages of Eq. 13."""

from collections import Counter

import numpy as np

from rejoinder.policies.episodes import Groups, episodes_of, outputs_of, steps_of
from rejoinder.rewards.advantages import assign_advantages, regularise
from rejoinder.rewards.settings import ReturnSettings


def specificity(groups: Groups) -> np.ndarray:
    """Return the mean inverse document frequency of each reply's tokens, centred. A group is a document."""
    said = [[output.tokens for output in outputs_of(group)] for group in groups]
    counts = Counter(token for replies in said for token in set().union(*replies))
    rarity = np.array([-np.log([counts[token] for token in tokens]).mean() for replies in said for tokens in replies])
    return rarity - rarity.mean()


def weasul_credit(settings: ReturnSettings, max_turns: int, groups: Groups) -> None:
    """Give the steps their advantages.

    With a baseline, every return runs to `max_turns`, so that neither ending early nor running long pays by itself.

    A dull or repeated reply earns at most Low's mean reward, as do the turns that it cuts off. The turns after any
    other ending earn the batch's mean, which standardising makes zero.
    """
    steps = steps_of(episodes := episodes_of(groups))
    mixed = values = np.array([step.reward for step in steps])
    faulty, low = (
        np.array(each)
        for each in zip(*((bool(s.notes.get("fault")), s.notes["category"] == "low") for s in steps), strict=True)
    )
    if settings.baseline:
        values = (mixed - mixed.mean()) / (mixed.std() + 1e-6)
        if faulty.any():  # People say "ok" too, so the estimator may rate it well.
            values = np.where(faulty, np.minimum(values, values[low].mean()), values)
    regularise(steps, settings)
    values = values + [step.bonus for step in steps] + settings.specificity * specificity(groups)
    if settings.baseline:
        values -= values.mean()
        left = [
            sum(settings.discount**k for k in range(1, max_turns - at)) for e in episodes for at in range(len(e.steps))
        ]
        values += faulty * np.array(left) * (values[low].mean() if low.any() else 0)
    for step, bonus in zip(steps, (values - mixed).tolist(), strict=True):
        step.bonus = bonus
    # Where each opening has only its exploring conversation, the whole batch is the baseline.
    assign_advantages(groups if len(groups[0]) > 1 else [episodes], settings)
