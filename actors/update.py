"""What a recipe asks of a learner, and the gradient of it, one micro-batch at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rejoinder.policies.batching import batches_by_length
from rejoinder.policies.kernels import autocast
from rejoinder.seeds import derive_seed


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


Objective = Callable[[Mapping[str, Any]], Iterator[Update]]
"""Given a learner's models by name, the updates of one training step. Each is applied before the next is made."""


def accumulate(
    model: nn.Module, terms: Sequence[Term], max_tokens: int, precision: str, seed: int, rank: int = 0, ranks: int = 1
) -> dict[str, Tensor]:
    """Leave this learner's share of the gradient in `model`, and return its share of each loss."""
    device = next(model.parameters()).device
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=device))
    model.zero_grad()
    for number, term in enumerate(terms):
        model.train(term.dropout)
        mine = sorted(range(len(term.items)), key=lambda index: -term.sizes[index])[rank::ranks]
        for piece, batch in enumerate(batches_by_length([term.sizes[index] for index in mine], max_tokens)):
            torch.manual_seed(derive_seed(seed, number, rank, piece))
            with autocast(precision, device):
                losses = term.losses([term.items[mine[index]] for index in batch])
            torch.stack(list(losses.values())).sum().backward()
            for name, loss in losses.items():
                totals[name] += loss.detach()
    model.eval()
    return totals
