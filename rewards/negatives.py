"""Real stretches of dialogue beside corrupted ones, for training the quality modules (WeaSuL, section 3.5)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rejoinder.policies.history import Corpus, History

_LAST_TURN_SHARE = 0.7
"""Replies are graded one at a time, so most pairs differ in their last turn alone."""


class Contrast(NamedTuple):
    real: History
    corrupt: History
    right: int
    """How many utterances make the right-hand piece of Eq. 1."""
    replaced: int
    """The one utterance that was replaced, counted back from 1, or 0 if a whole piece was changed."""


def garble(texts: Sequence[str], share: float, rng: np.random.Generator) -> list[str]:
    """About `share` of the texts, with their pairs of words in another order. Very short ones are left out."""
    garbled = []
    for text in texts:
        if rng.random() < share:
            tokens = text.split()
            pairs = [" ".join(tokens[at : at + 2]) for at in range(0, len(tokens), 2)]
            shuffled = [pairs[index] for index in rng.permutation(len(pairs))]
            if len(pairs) > 2 and shuffled != pairs:
                garbled.append(" ".join(shuffled))
    return garbled


def _bad_utterance(earlier: np.ndarray, corpus: Corpus, copies: bool, rng: np.random.Generator) -> np.ndarray:
    draw = rng.random()
    if copies and draw < 0.25 and len(earlier):
        return earlier[-min(len(earlier), rng.geometric(0.45))]
    bank = corpus.garbled if draw > 0.8 and len(corpus.garbled) else corpus.vectors
    return bank[rng.integers(len(bank))]


def replace_turn(real: History, age: int, corpus: Corpus, copies: bool, rng: np.random.Generator) -> Contrast:
    """Put a random utterance, a garbled one or a copy of an earlier one in the place of one turn."""
    vectors = real.vectors.copy()
    vectors[-age] = _bad_utterance(vectors[:-age], corpus, copies, rng)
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


def contrasts(stretches: Sequence[History], corpus: Corpus, copies: bool, rng: np.random.Generator) -> list[Contrast]:
    """One corruption of each stretch, which has at least two utterances."""
    pairs = []
    for real in stretches:
        age = 1 if rng.random() < _LAST_TURN_SHARE else int(rng.integers(1, len(real.speakers)))
        whole_piece = age > 1 and rng.random() < 0.5
        pairs.append(
            _change_piece(real, age, corpus, rng) if whole_piece else replace_turn(real, age, corpus, copies, rng)
        )
    return pairs
