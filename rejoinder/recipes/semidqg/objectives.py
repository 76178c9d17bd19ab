"""What SemiDQG's learner holds, and what it does in a step. QP and RA take turns in the one model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rejoinder.actors.query_workers import Sampled
from rejoinder.actors.sharing import SharedFolder
from rejoinder.actors.update import Term, Update
from rejoinder.data.records import Turn
from rejoinder.policies.interface import Tokens
from rejoinder.policies.losses import reinforce_weights, weighted_likelihood
from rejoinder.policies.query_producer import QueryProducer
from rejoinder.policies.settings import InputSettings
from rejoinder.recipes.semidqg.settings import ReinforceSettings

PART = "producer"


def build(folder: SharedFolder, settings: InputSettings, dropout: float | None) -> dict[str, nn.Module]:
    with folder.open() as path:
        return {PART: QueryProducer.load(path, settings, dropout)}


def _size(source: Tokens, outputs: Sequence[Tokens]) -> int:
    return len(source) + sum(map(len, outputs))


def supervised(
    turns: Sequence[Turn], with_response: bool, learning_rate: float, parts: Mapping[str, Any]
) -> Iterator[Update]:
    """Eq. 1, for each token. A turn's acceptable queries share its weight."""
    model: QueryProducer = parts[PART]
    sources = [source.tokens for source in model.input.sources(turns, with_response)]
    items = list(zip(sources, ([model.input.target(query) for query in turn.queries] for turn in turns), strict=True))
    tokens = sum(sum(map(len, targets)) / len(targets) for _, targets in items)

    def losses(batch: list[tuple[Tokens, list[Tokens]]]) -> dict[str, Tensor]:
        logprobs = model.score([source for source, _ in batch], [targets for _, targets in batch])
        weights = logprobs.new_tensor([1 / len(targets) for _, targets in batch for _ in targets])
        return {"loss": weighted_likelihood(logprobs, weights) / tokens}

    yield Update(PART, [Term(losses, items, [_size(*item) for item in items], dropout=True)], learning_rate)


def reinforce(
    sampled: Sequence[Sampled], settings: ReinforceSettings, seed: int, parts: Mapping[str, Any]
) -> Iterator[Update]:
    """Eq. 6. Only candidates that have weight go through the model."""
    model: QueryProducer = parts[PART]
    items, expected = [], []
    for turn, uniform in zip(sampled, np.random.default_rng(seed).random(len(sampled)), strict=True):
        mean_logprobs, rewards = (
            torch.tensor([each.mean_logprob for each in turn.candidates]),
            torch.tensor(turn.rewards),
        )
        expected.append(float(mean_logprobs.softmax(0) @ rewards))
        weights = reinforce_weights(mean_logprobs, rewards, uniform if settings.update == "drawn" else None).tolist()
        weighted = {
            each.tokens: weight / (len(each.tokens) if settings.divide_by_length else 1)
            for each, weight in zip(turn.candidates, weights, strict=True)
            if weight
        }
        if weighted:
            items.append((turn.source, weighted))

    def losses(batch: list[tuple[Tokens, dict[Tokens, float]]]) -> dict[str, Tensor]:
        logprobs = model.score([source for source, _ in batch], [list(weighted) for _, weighted in batch])
        weights = logprobs.new_tensor([weight for _, weighted in batch for weight in weighted.values()])
        return {"loss": weighted_likelihood(logprobs, weights) / len(sampled)}

    metrics = {
        "reward": float(np.mean(expected)),
        "cut_off": float(np.mean([each.cut_off for turn in sampled for each in turn.candidates])),
    }
    sizes = [_size(source, list(weighted)) for source, weighted in items]
    yield Update(PART, [Term(losses, items, sizes)], settings.learning_rate, metrics)
