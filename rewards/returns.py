"""From graded conversations to the advantage of each reply (WeaSuL, Eq. 12–13)."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rejoinder.policies.self_play import Conversation
from rejoinder.rewards.estimator import LOW
from rejoinder.rewards.grading import Rollouts
from rejoinder.rewards.quality import lowest_logits
from rejoinder.rewards.settings import ReturnSettings


def specificity(conversations: Sequence[Conversation]) -> np.ndarray:
    """For each reply, the mean inverse document frequency of its tokens, with a conversation as a document. Centred."""
    said = [[reply.tokens for turn in each.turns for reply in turn.replies] for each in conversations]
    counts = Counter(token for replies in said for token in set().union(*replies))
    rarity = np.array([-np.log([counts[token] for token in tokens]).mean() for replies in said for tokens in replies])
    return rarity - rarity.mean()


def built_in_rewards(rollouts: Rollouts, settings: ReturnSettings) -> np.ndarray:
    """The estimator learns from three categories, so it says little once most replies are VeryHigh."""
    lowest = lowest_logits(rollouts.transitions.logits)
    return rollouts.rewards + settings.score_share * (lowest - rollouts.rewards)


def advantages(rollouts: Rollouts, max_turns: int, settings: ReturnSettings) -> np.ndarray:
    """[agent turns, replies], with the spoken reply in column 0.

    Every return runs to `max_turns`, so that neither ending early nor running long pays by itself. A dull or repeated
    reply earns at most Low's mean reward, as do the turns that it cuts off. Those after any other ending, or after a
    sample that was never spoken, earn the batch's mean.
    """
    turns = [turn for conversation in rollouts.conversations for turn in conversation.turns]
    number = np.array([at for conversation in rollouts.conversations for at in range(len(conversation.turns))])
    logprobs = np.array([[reply.logprob for reply in turn.replies] for turn in turns])
    faulty = np.array([[reply.fault is not None for reply in turn.replies] for turn in turns])
    f, reference = (array.reshape(logprobs.shape) for array in (rollouts.rewards, rollouts.reference_logprobs))
    low = rollouts.transitions.categories.reshape(f.shape) == LOW
    if settings.baseline:
        f = (f - f.mean()) / (f.std() + 1e-6)
        if faulty.any():  # People say "ok" too, so the estimator may rate it well.
            f = np.where(faulty, np.minimum(f, f[low].mean()), f)
    returns = f - settings.entropy * logprobs - settings.kl * (logprobs - reference)
    if settings.specificity:
        returns += settings.specificity * specificity(rollouts.conversations).reshape(f.shape)

    future = np.zeros_like(returns)
    if settings.baseline:
        remaining = np.array([sum(settings.discount**k for k in range(max_turns - 1 - at)) for at in range(max_turns)])
        future = remaining[number, None] * np.where(faulty, returns[low].mean() if low.any() else 0, returns.mean())
    for row in reversed(range(len(turns))):
        if row + 1 < len(turns) and number[row + 1]:
            future[row, 0] = returns[row + 1, 0]
        returns[row] += settings.discount * future[row]

    if settings.baseline:
        for at in np.unique(number):  # A spoken reply is measured against others at the same turn,
            returns[number == at, 0] -= returns[number == at, 0].mean()
        if returns.shape[1] > 1:  # and a sample against its siblings.
            returns[:, 1:] -= returns[:, 1:].mean(1, keepdims=True)
    if settings.length_neutral and returns.shape[1] > 1:
        lengths = np.array([[len(reply.tokens) for reply in turn.replies[1:]] for turn in turns], float)
        lengths -= lengths.mean(1, keepdims=True)
        returns[:, 1:] -= lengths * (lengths * returns[:, 1:]).sum() / max((lengths**2).sum(), 1e-6)
    return returns
