"""The trained part of the retrieval producer: small networks over what `reading` finds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from rejoinder.policies.engine.interface import Tokens
from rejoinder.policies.query.forms import FORMS
from rejoinder.policies.query.reading import PASSAGE_FEATURES, TURN_FEATURES, WORD_FEATURES, Reading


class Guess(NamedTuple):
    weights: Tensor
    """[turns, words]: how much each word should count in a query."""
    lexical: Tensor
    """[turns, candidates]: the BM25 scores of a query with those weights."""
    logits: Tensor
    """[turns, candidates]: which passage the reply will need."""


def _network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Return a small network that starts by giving zeros, so that an untrained producer follows its simple rules."""
    network = nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Dropout(0.1), last := nn.Linear(hidden, outputs))
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return network


class Ranker(nn.Module):
    def __init__(self, vector_size: int, hidden: int = 48) -> None:
        super().__init__()
        self.words, self.passages = _network(WORD_FEATURES, hidden, 2), _network(PASSAGE_FEATURES + 4, hidden, 1)
        self.forms, self.skips = (
            _network(TURN_FEATURES + 4, hidden, len(FORMS)),
            _network(vector_size + TURN_FEATURES, 4 * hidden, 1),
        )

    def _tensor(self, arrays: Sequence[np.ndarray]) -> Tensor:
        return pad_sequence([torch.tensor(each) for each in arrays], batch_first=True).to(next(self.parameters()))

    def forward(self, readings: Sequence[Reading]) -> Guess:
        features, scores, passages = (
            self._tensor([getattr(r, name) for r in readings])
            for name in ("word_features", "scores", "passage_features")
        )
        weights = F.softplus(2 * self.words(features) - features[:, :, 4:5])  # At first, by the age of a word alone.
        sums = (weights[:, :, None] * scores).sum(1)
        own = torch.cat([passages, sums.log1p(), (sums - sums.amax(1, keepdim=True)) / 4], 2)
        return Guess(
            weights[:, :, 0], sums[:, :, 0], 4 * self.passages(own)[:, :, 0] + 0.5 * sums[:, :, 0] + passages[:, :, -2]
        )

    def confidence(self, readings: Sequence[Reading], guess: Guess) -> Tensor:
        """Return what the choice of a form rests on: [turns, TURN_FEATURES + 4]."""
        chances, by_words = guess.logits.softmax(1), guess.lexical.softmax(1)
        sure = [
            chances.amax(1),
            torch.special.entr(chances).sum(1) / 2,
            by_words.amax(1),
            (chances * by_words).sqrt().sum(1),
        ]
        return torch.cat([self._tensor([each.turn_features for each in readings]), torch.stack(sure, 1)], 1)

    def skip_logits(self, readings: Sequence[Reading]) -> Tensor:
        """Return the log-odds that each turn needs no search."""
        return self.skips(self._tensor([np.concatenate([10 * each.vector, each.turn_features]) for each in readings]))[
            :, 0
        ]

    def form_logprobs(self, states: Sequence[np.ndarray]) -> Tensor:
        """Return the policy of Stage 3, given each turn's `confidence`: [turns, forms]."""
        return self.forms(self._tensor(states)).float().log_softmax(1)

    def score(
        self, states: Sequence[np.ndarray], outputs: Sequence[Sequence[Tokens]], temperature: float = 1.0
    ) -> Tensor:
        """An output is a single token, which is the number of a form."""
        rows, forms = zip(*((at, form) for at, group in enumerate(outputs) for (form,) in group), strict=True)
        return self.form_logprobs(states)[list(rows), list(forms)]

    def cost(self, states: Sequence[np.ndarray], outputs: Sequence[Sequence[Tokens]]) -> int:
        return len(states)
