"""Batches cut by tokens, from items of like length."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rejoinder.data.streams import chunks
from rejoinder.policies.engine.interface import Tokens
from rejoinder.policies.engine.memory import tokens_that_fit

_INFERENCE_TOKENS = {"cpu": 4096, "cuda": 65536}


def batches_by_length(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Indices, longest first, in batches of about equal size that hold at most about `max_tokens` each."""
    total = sum(lengths)
    count = -(-total // max_tokens)
    batches: dict[int, list[int]] = {}
    before = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        batches.setdefault(before * count // max(total, 1), []).append(index)
        before += lengths[index]
    return list(batches.values())


def inference_batches(lengths: Sequence[int], device: torch.device) -> list[list[int]]:
    return batches_by_length(lengths, tokens_that_fit(_INFERENCE_TOKENS[device.type]))


@torch.no_grad()
def score_in_batches(
    policy: Any, states: Sequence[Any], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0
) -> Tensor:
    """Return `policy.score` for any number of states, in batches that are cut by `policy.cost`."""
    costs = [policy.cost([state], [group]) for state, group in zip(states, outputs, strict=True)]
    found, batches = dict[int, Tensor](), inference_batches(costs, next(policy.parameters()).device)
    if getattr(policy, "shares_prefixes", False):  # Sorted, the states that begin alike are neighbours.
        share = policy.cost(states, outputs) / max(1, sum(costs))
        order = sorted(range(len(states)), key=states.__getitem__)
        batches = list(chunks(order, -(-len(order) // max(1, round(len(batches) * share))) or 1))
    for batch in batches:
        scores = policy.score([states[index] for index in batch], [outputs[index] for index in batch], temperature)
        found.update(zip(batch, scores.split([len(outputs[index]) for index in batch]), strict=True))
    return torch.cat([found[index] for index in range(len(states))])
