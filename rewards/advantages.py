"""From rewards to advantages, so that later turns credit the earlier ones that led to them."""

from itertools import accumulate, zip_longest
from statistics import fmean

import numpy as np

from rejoinder.policies.episodes import Episode, Groups, Step, episodes_of, learned_from, steps_of
from rejoinder.rewards.settings import CreditSettings


def has_signal(group: list[Episode]) -> bool:
    """Return whether the group's episodes earned different amounts."""
    totals = [episode.reward + sum(step.reward for step in episode.steps) for episode in group]
    return max(totals) - min(totals) > 1e-9


def regularise(steps: list[Step], settings: CreditSettings) -> None:
    """Add the entropy bonus of WeaSuL's Eq. 12, and the penalty for moving away from the reference."""
    for step in steps:
        drift = 0.0 if step.reference is None else step.output.logprob - step.reference
        step.bonus -= settings.entropy * step.output.logprob + settings.kl * drift


def _returns(episode: Episode, discount: float) -> list[float]:
    """Return the discounted sum of the steps' rewards, from each step on."""
    earned = [step.reward + step.bonus for step in reversed(episode.steps)]
    return list(accumulate(earned, lambda later, now: now + discount * later))[::-1]


def assign_advantages(groups: Groups, settings: CreditSettings) -> None:
    """A step's advantage is its return and its episode's reward, each less the mean of the group's at that turn."""
    groups = [group for group in learned_from(groups) if not settings.baseline or has_signal(group)]
    for group in groups:
        returns = [_returns(episode, settings.discount) for episode in group]
        usual = [fmean(each for each in turn if each is not None) * settings.baseline for turn in zip_longest(*returns)]
        usual_outcome = fmean(episode.reward for episode in group) * settings.baseline
        for episode, own in zip(group, returns, strict=True):
            for at, step in enumerate(episode.steps):
                outcome = (episode.reward - usual_outcome) * settings.discount ** (len(own) - 1 - at)
                step.advantage = own[at] - usual[at] + outcome
    if settings.length_neutral and (steps := steps_of(episodes_of(groups))):
        lengths = np.array([len(step.output.tokens) for step in steps], float)
        lengths -= lengths.mean()
        slope = lengths @ [step.advantage for step in steps] / max(lengths @ lengths, 1e-6)
        for step, length in zip(steps, lengths.tolist(), strict=True):
            step.advantage -= float(slope) * length


def credit(settings: CreditSettings, groups: Groups) -> None:
    regularise(steps_of(episodes_of(groups)), settings)
    assign_advantages(groups, settings)
