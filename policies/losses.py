"""Policy losses, and the form in which a recipe hands them to a learner.

Each loss is a sum over its rows, divided by one count for the whole batch, so that the gradient is the same however
the batch is cut among micro-batches and learners.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rejoinder.policies.engine.batching import batches_by_length
from rejoinder.policies.engine.kernels import autocast
from rejoinder.policies.episodes import Episode, Groups, Step, by_state, states_and_outputs
from rejoinder.policies.speakers import DialoguePolicy
from rejoinder.seeds import derive_seed

_TOKENS_TOGETHER = 2048


class Term(NamedTuple):
    """A part of a loss."""

    losses: Callable[[list[Any]], Mapping[str, Tensor]]
    """For some of the items, named losses to add up. Each is already divided by its count over all the items."""
    items: Sequence[Any] = (None,)
    sizes: Sequence[int] = (1,)
    """In tokens."""
    dropout: bool = False


class Update(NamedTuple):
    """One optimizer step of one model."""

    part: str
    terms: Sequence[Term]
    learning_rate: float
    metrics: Mapping[str, float] = {}


class Batch(NamedTuple):
    """What one training step learns from."""

    examples: Sequence[Any]
    groups: Groups = []  # noqa: RUF012 (nothing changes it)
    step: int = 0
    seed: int = 0


Objective = Callable[[Batch, Mapping[str, Any]], Iterator[Update]]
"""Given a batch and a learner's models by name, it yields updates. Each is applied before the next is made."""


def accumulate(
    model: nn.Module,
    terms: Sequence[Term],
    max_tokens: int,
    precision: str,
    seed: int,
    rank: int = 0,
    ranks: int = 1,
    in_step: bool = False,
) -> dict[str, Tensor]:
    """Leave this learner's share of the gradient in `model`, and return its share of each loss.

    With `in_step`, every learner makes as many passes as the busiest, and those that it has over count for nothing.
    """
    device = next(model.parameters()).device
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=device))
    model.zero_grad()
    for number, term in enumerate(terms):
        model.train(term.dropout)
        order = sorted(range(len(term.items)), key=lambda index: -term.sizes[index])
        passes = [batches_by_length([term.sizes[at] for at in order[each::ranks]], max_tokens) for each in range(ranks)]
        mine = order[rank::ranks]
        for piece, batch in enumerate(passes[rank]):
            torch.manual_seed(derive_seed(seed, number, rank, piece))
            with autocast(precision, device):
                losses = term.losses([term.items[mine[index]] for index in batch])
            torch.stack(list(losses.values())).sum().backward()
            for name, loss in losses.items():
                totals[name] += loss.detach()
        for _ in range(max(map(len, passes)) - len(passes[rank]) if in_step else 0):
            with autocast(precision, device):
                losses = term.losses([term.items[order[-1]]])
            (0 * torch.stack(list(losses.values())).sum()).backward()
    model.eval()
    return totals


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


def _cost(policy: DialoguePolicy, steps: list[Step]) -> int:
    return policy.cost(*states_and_outputs(by_state(steps)))


def _scored_together(policy: DialoguePolicy, group: list[Episode]) -> list[list[Step]]:
    """Gather a group's steps that have an advantage, so that the policy reads once what they have in common."""
    episodes = [own for episode in group if (own := [step for step in episode.steps if step.advantage])]
    if not policy.shares_prefixes:
        return by_state(step for own in episodes for step in own)
    items: list[list[Step]] = []
    for own in sorted(episodes, key=lambda own: own[-1].state):
        if items and _cost(policy, items[-1] + own) <= _TOKENS_TOGETHER:
            items[-1] += own
        else:
            items.append(own)
    return items


def policy_term(policy: DialoguePolicy, groups: Groups, max_ratio: float, weight: float = 1.0) -> Term:
    """Return the policy gradient on the tokens that were sampled, averaged over those that have an advantage."""
    items = [item for group in groups for item in _scored_together(policy, group)]
    tokens = sum(len(step.output.tokens) for item in items for step in item)

    def losses(some: list[list[Step]]) -> dict[str, Tensor]:
        batch = by_state(step for item in some for step in item)
        logprobs = policy.score(*states_and_outputs(batch), policy.settings.temperature)
        sampled, advantages = logprobs.new_tensor([(s.output.logprob, s.advantage) for item in batch for s in item]).T
        return {"policy_loss": weight / tokens * policy_gradient(logprobs, sampled, advantages, max_ratio)}

    return Term(losses, items, [_cost(policy, item) for item in items])
