"""Policy losses, as pure functions of tensors.

Each returns a sum over its rows. The learner divides by one count for the whole batch, so that the gradient is the
same however the batch is cut among micro-batches and learners.
"""

import torch
from torch import Tensor


def reinforce_weights(mean_logprobs: Tensor, rewards: Tensor, uniform: float | None) -> Tensor:
    """SemiDQG's Eq. 6 for one turn: the weight of each candidate's log-probability. All are [candidates].

    The policy over the candidates is the softmax of Eq. 3. With `uniform`, one candidate is drawn from it and gets
    its reward less the candidates' mean. Without, each gets its share of the expectation.
    """
    policy = mean_logprobs.softmax(0)
    if uniform is None:
        return policy * (rewards - policy @ rewards)
    drawn = (policy.cumsum(0)[:-1] <= uniform).sum()
    return (rewards - rewards.mean()) * (torch.arange(len(rewards)) == drawn)


def weighted_likelihood(logprobs: Tensor, weights: Tensor) -> Tensor:
    """Minus the weighted log-probabilities, both [outputs]: Eq. 6 of SemiDQG, or Eq. 1 where the weights are 1."""
    return -(weights * logprobs).sum()


def policy_gradient(logprobs: Tensor, sampled_logprobs: Tensor, advantages: Tensor, max_ratio: float) -> Tensor:
    """WeaSuL's Eq. 12, all [replies]. Replies sampled by older weights get a clipped importance ratio."""
    ratio = (logprobs.detach() - sampled_logprobs).exp().clamp(max=max_ratio)
    return weighted_likelihood(logprobs, ratio * advantages)
