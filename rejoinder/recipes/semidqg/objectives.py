"""What SemiDQG's learner does in a step. QP and RA take turns in the one model."""

from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rejoinder.policies.engine.interface import Tokens
from rejoinder.policies.episodes import Episode, outputs_of, steps_of
from rejoinder.policies.losses import Batch, Term, Update, reinforce_weights, weighted_likelihood
from rejoinder.policies.query.producer import QueryProducer
from rejoinder.recipes.semidqg.settings import ReinforceSettings

PART = "producer"


def supervised(with_response: bool, learning_rate: float, batch: Batch, parts: Mapping[str, Any]) -> Iterator[Update]:
    """Eq. 1, for each token. A turn's acceptable queries share its weight, and "no search" is the empty query."""
    turns = batch.examples
    model: QueryProducer = parts[PART]
    sources = [source.tokens for source in model.input.sources(turns, with_response)]
    queries = ([model.input.target(query) for query in turn.queries or ("",)] for turn in turns)
    items = list(zip(sources, queries, strict=True))
    tokens = sum(sum(map(len, targets)) / len(targets) for _, targets in items)

    def losses(batch: list[tuple[Tokens, list[Tokens]]]) -> dict[str, Tensor]:
        logprobs = model.score([source for source, _ in batch], [targets for _, targets in batch])
        weights = logprobs.new_tensor([1 / len(targets) for _, targets in batch for _ in targets])
        return {"loss": weighted_likelihood(logprobs, weights) / tokens}

    yield Update(
        PART,
        [Term(losses, items, [model.cost([source], [targets]) for source, targets in items], dropout=True)],
        learning_rate,
    )


class _Choice(NamedTuple):
    """The candidates of a turn that go through the model."""

    source: Tokens
    outputs: list[Tokens]
    weigh: Callable[[Tensor], Tensor]
    """From their Eq. 3 under the learner, to their weights."""


def _as_sampled(group: list[Episode]) -> Tensor:
    """Return Eq. 3 for QP's own candidates, which come first."""
    return torch.tensor([each.mean_logprob for each in outputs_of(group) if not each.proposed])


def _choice(group: list[Episode], uniform: float | None) -> _Choice:
    source, outputs = group[0].steps[0].state, [each.tokens for each in outputs_of(group)]
    advantages = torch.tensor([step.advantage for step in steps_of(group)])
    if advantages.any() and group[-1].steps[0].output.proposed:  # Only the learner can say how likely QP finds those.
        return _Choice(source, outputs, lambda means: reinforce_weights(means, advantages, uniform))
    weights = reinforce_weights(own := _as_sampled(group), advantages[: len(own)], uniform)
    return _Choice(source, list(compress(outputs, weights.tolist())), lambda _: weights[weights != 0])


def reinforce(settings: ReinforceSettings, batch: Batch, parts: Mapping[str, Any]) -> Iterator[Update]:
    """Eq. 6. Candidates that are known to have no weight do not go through the model."""
    model: QueryProducer = parts[PART]
    groups, uniforms = batch.groups, np.random.default_rng(batch.seed).random(len(batch.groups))
    choices = (_choice(g, u if settings.update == "drawn" else None) for g, u in zip(groups, uniforms, strict=True))
    items = [choice for choice in choices if choice.outputs]

    def losses(batch: list[_Choice]) -> dict[str, Tensor]:
        logprobs = model.score([each.source for each in batch], [each.outputs for each in batch])
        means = logprobs / logprobs.new_tensor([len(tokens) for each in batch for tokens in each.outputs])
        pieces = means.detach().cpu().split([len(each.outputs) for each in batch])
        weights = torch.cat([each.weigh(group) for each, group in zip(batch, pieces, strict=True)]).to(means.device)
        return {"loss": weighted_likelihood(means if settings.divide_by_length else logprobs, weights) / len(groups)}

    policies = (_as_sampled(group).softmax(0).tolist() for group in groups)
    expected = (
        sum(p * (e.reward + e.steps[0].reward) for p, e in zip(*pair, strict=False))
        for pair in zip(policies, groups, strict=True)
    )
    sizes = [model.cost([each.source], [each.outputs]) for each in items]
    yield Update(PART, [Term(losses, items, sizes)], settings.learning_rate, {"expected_reward": fmean(expected)})
