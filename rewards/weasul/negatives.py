"""Real stretches of dialogue beside corrupted ones, for training the quality modules (WeaSuL, section 3.5)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rejoinder.policies.weasul.history import Corpus, Example, History
from rejoinder.rewards.settings import QualitySettings

_LAST_TURN_SHARE = 0.7
"""Replies are graded one at a time, so most pairs differ in their last turn alone."""
_GARBLED_CHANCE, _COPY_CHANCE, _DULL_CHANCE = 0.75, 0.22, 0.06
"""The first is for an utterance that has a garbled vector, and the others for the rest."""


class Contrast(NamedTuple):
    real: History
    corrupt: History
    right: int
    """How many utterances make the right-hand piece of Eq. 1."""
    replaced: int
    """The one utterance that was replaced, counted back from 1, or 0 if a whole piece was changed."""


def shuffled(text: str, piece: int, rng: np.random.Generator) -> str | None:
    """The text's runs of `piece` words in another order, if it has three and the draw changes it."""
    tokens = text.split()
    pieces = [" ".join(tokens[at : at + piece]) for at in range(0, len(tokens), piece)]
    drawn = [pieces[index] for index in rng.permutation(len(pieces))]
    return " ".join(drawn) if len(pieces) > 2 and drawn != pieces else None


def _bad_utterance(
    earlier: np.ndarray, utterance: int, corpus: Corpus, settings: QualitySettings, rng: np.random.Generator
) -> np.ndarray:
    if (garbled := corpus.garbled_vector(utterance)) is not None and rng.random() < _GARBLED_CHANCE:
        return garbled
    draw = rng.random()
    if settings.copy_negatives and draw < _COPY_CHANCE and len(earlier):
        return earlier[-min(len(earlier), rng.geometric(0.45))]
    dull = settings.dull_negatives and 1 - draw < _DULL_CHANCE and len(corpus.dull)
    bank = corpus.dull if dull else corpus.vectors
    return bank[rng.integers(len(bank))]


def replace_turn(
    example: Example, age: int, corpus: Corpus, settings: QualitySettings, rng: np.random.Generator
) -> Contrast:
    """Garble one turn, or put a random utterance, a dull one or a copy of an earlier one in its place."""
    real = example.history.then(example.vector)
    vectors = real.vectors.copy()
    vectors[-age] = _bad_utterance(vectors[:-age], example.utterance + 1 - age, corpus, settings, rng)
    return Contrast(real, real._replace(vectors=vectors), right=age, replaced=age)


def _change_piece(real: History, right: int, corpus: Corpus, rng: np.random.Generator) -> Contrast:
    """Shuffle the left or the right piece, or put another stretch of the corpus in its place."""
    vectors = real.vectors.copy()
    piece = vectors[:-right] if rng.random() < 0.5 else vectors[-right:]
    order = rng.permutation(len(piece))
    if rng.random() < 0.5 and (np.diff(order) < 0).any():
        piece[:] = piece[order]
    else:
        start = rng.integers(len(corpus.vectors) - len(piece) + 1)
        piece[:] = corpus.vectors[start : start + len(piece)]
    return Contrast(real, real._replace(vectors=vectors), right, replaced=0)


def contrasts(
    examples: Sequence[Example], window: int, corpus: Corpus, settings: QualitySettings, rng: np.random.Generator
) -> list[Contrast]:
    """One corruption of each stretch that ends in one of these turns and has another before it."""
    pairs = []
    for each in examples:
        if earlier := min(len(each.history.speakers), window - 1):
            each = each._replace(history=each.history.last(earlier))
            age = 1 if rng.random() < _LAST_TURN_SHARE else int(rng.integers(1, earlier + 1))
            if age > 1 and rng.random() < 0.5:
                pairs.append(_change_piece(each.history.then(each.vector), age, corpus, rng))
            else:
                pairs.append(replace_turn(each, age, corpus, settings, rng))
    return pairs
