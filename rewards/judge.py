"""A judge of replies. It has its own encoder, but features and negative examples much like the reward's.

A reply's score is P(it fits the conversation) × P(it is fluent), less what a human reply gains from its length.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rejoinder.data.words import words
from rejoinder.policies.engine.interface import Tokens
from rejoinder.policies.speakers import Embed
from rejoinder.rewards.weasul.negatives import shuffled
from rejoinder.rewards.weasul.probes import auc
from rejoinder.rewards.weasul.quality import probabilities

Likelihoods = Callable[[Sequence[str]], list[tuple[Tokens, float]]]
"""Each text's tokens under a pretrained language model, and their summed log-probability."""

_HISTORY = 10
_DIRECTIONS, _RIDGE = 24, 0.3
"""Of the canonical correlation between an utterance and its answer. The ridge is in mean variances."""
_MOST_FITTED, _MOST_CHECKED = 1500, 600
"""Turns that the language model reads."""


class Pair(NamedTuple):
    history: Sequence[str]
    reply: str

    @classmethod
    def at(cls, texts: Sequence[str], position: int) -> "Pair":
        return cls(texts[max(0, position - _HISTORY) : position], texts[position])


def _plain(text: str) -> str:
    """So that neither capitals nor a corpus's spaced punctuation count."""
    return re.sub(r" ?' ?", "'", re.sub(r" (?=[.,!?;:])", "", " ".join(text.lower().replace("’", "'").split())))


def _overlap(first: str, second: str) -> float:
    a, b = set(words(first)), set(words(second))
    return len(a & b) / max(len(a | b), 1)


def _logistic(good: np.ndarray, bad: np.ndarray) -> np.ndarray:
    """Weights, with the intercept last."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=10, class_weight="balanced", max_iter=2000)
    model.fit(np.concatenate([good, bad]), [1] * len(good) + [0] * len(bad))
    return np.append(model.coef_[0], model.intercept_)


def _log_lengths(pairs: Sequence[Pair]) -> np.ndarray:
    return np.log1p([len(words(pair.reply)) for pair in pairs])


def _pairs(dialogues: Sequence[Sequence[str]]) -> list[Pair]:
    return [Pair.at(texts, at) for texts in dialogues for at in range(1, len(texts))]


def _bad_replies(pairs: Sequence[Pair], rng: np.random.Generator) -> dict[str, list[Pair]]:
    """A random reply is as long as the real one, or nearly, so that length cannot tell them apart."""
    order = np.argsort(_log_lengths(pairs) + rng.random(len(pairs)) / 1000)
    others = zip(order.tolist(), np.roll(order, 1).tolist(), strict=True)
    return {
        "random": [Pair(pairs[at].history, pairs[other].reply) for at, other in others],
        "parrot": [Pair(history, history[-1]) for history, _ in pairs],
        "repeat": [Pair(history, history[-2]) for history, _ in pairs if len(history) > 1],
        "shuffled": [Pair(history, text) for history, reply in pairs if (text := shuffled(reply, 1, rng))],
    }


class Judge:
    def __init__(self, embed: Embed, likelihoods: Likelihoods, weights: dict[str, np.ndarray]) -> None:
        self.embed, self.likelihoods, self.weights = embed, likelihoods, weights
        self._vectors: dict[str, np.ndarray] = {}
        self._read: dict[str, tuple[Tokens, float]] = {}

    def _embedded(self, texts: Sequence[str]) -> np.ndarray:
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            self._vectors.update(zip(new, self.embed([*map(_plain, new)]), strict=True))
        return np.stack([self._vectors[text] for text in texts])

    def _centred(self, texts: Sequence[str]) -> np.ndarray:
        vectors = self._embedded(texts) - self.weights["mean"]
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)

    def _fit_features(self, pairs: Sequence[Pair]) -> np.ndarray:
        """A few similarities of a reply to its history, and their products."""
        self._embedded([text for history, reply in pairs for text in (*history, reply)])
        rows = []
        for history, reply in pairs:
            vectors = self._centred([*history, reply])
            cosines, earlier = vectors[:-1] @ vectors[-1], history[-2] if len(history) > 1 else ""
            answers = (vectors[-2] @ self.weights["asked"]) @ (vectors[-1] @ self.weights["answered"]) / _DIRECTIONS
            similar = [cosines[-1], cosines[-2] if earlier else 0, cosines.max(), cosines.mean(), answers]
            rows.append([1, *similar, _overlap(reply, history[-1]), _overlap(reply, earlier), bool(earlier)])
        features = np.array(rows, float)
        first, second = np.triu_indices(features.shape[1])
        return features[:, first] * features[:, second]

    def _fluency(self, pairs: Sequence[Pair]) -> np.ndarray:
        """The mean log-probability of a token, less its unigram one, so that rare words cost nothing."""
        texts, unigrams = [_plain(pair.reply) for pair in pairs], self.weights["unigrams"]
        new = [text for text in dict.fromkeys(texts) if text not in self._read]
        self._read.update(zip(new, self.likelihoods(new), strict=True))
        found = [self._read[text] for text in texts]
        return np.array([[(logprob - unigrams[list(tokens)].sum()) / len(tokens)] for tokens, logprob in found])

    def __call__(self, pairs: Sequence[Pair]) -> np.ndarray:
        fits, fluent = (
            probabilities(features @ self.weights[name][:-1] + self.weights[name][-1])
            for name, features in (("fits", self._fit_features(pairs)), ("fluent", self._fluency(pairs)))
        )
        slope, usual = self.weights["length"]
        return fits * fluent - slope * (_log_lengths(pairs) - usual)

    def fit(
        self, dialogues: Sequence[Sequence[str]], tokenize: Callable[[Sequence[str]], list[Tokens]], vocabulary: int
    ) -> dict[str, float]:
        """Each part learns from dialogues of its own. Returns a check on the 15% that none has seen."""
        rng = np.random.default_rng(0)
        order = rng.permutation(len(dialogues))
        first, second, unseen = (
            _pairs([dialogues[at] for at in part]) for part in np.split(order, len(order) * np.array([60, 85]) // 100)
        )
        counts = Counter(token for tokens in tokenize([_plain(pair.reply) for pair in first]) for token in tokens)
        unigrams = np.full(vocabulary, 0.1)
        unigrams[list(counts)] += list(counts.values())
        self.weights["unigrams"] = np.log(unigrams / unigrams.sum())
        self._fit_answers(first)

        second = second[:_MOST_FITTED]
        bad = _bad_replies(second, rng)
        misfits = [*bad["random"], *bad["parrot"][::6], *bad["repeat"][::6]]
        self.weights["fits"] = _logistic(self._fit_features(second), self._fit_features(misfits))
        self.weights["fluent"] = np.array([0.0, 20.0])  # Where no text has three words, all are fluent.
        if bad["shuffled"]:
            self.weights["fluent"] = _logistic(self._fluency(second), self._fluency(bad["shuffled"]))
        lengths, self.weights["length"] = _log_lengths(second), np.zeros(2)
        spread = lengths - lengths.mean()
        self.weights["length"] = np.array([spread @ self(second) / max(spread @ spread, 1e-9), lengths.mean()])
        return self._check(unseen[:_MOST_CHECKED], rng)

    def _fit_answers(self, pairs: Sequence[Pair]) -> None:
        """The directions in which an utterance predicts its answer, each weighted by how well."""
        self.weights["mean"] = self._embedded([pair.reply for pair in pairs]).mean(0)
        sides = self._centred([pair.history[-1] for pair in pairs]), self._centred([pair.reply for pair in pairs])
        whiteners = []
        for side in sides:
            variances, axes = np.linalg.eigh(side.T @ side / len(side))
            whiteners.append(axes / np.sqrt(variances.clip(0) + _RIDGE * variances.mean() + 1e-9))
        left, correlations, right = np.linalg.svd((sides[0] @ whiteners[0]).T @ (sides[1] @ whiteners[1]) / len(pairs))
        self.weights["asked"] = whiteners[0] @ (left * correlations)[:, :_DIRECTIONS]
        self.weights["answered"] = whiteners[1] @ right[:_DIRECTIONS].T

    def _check(self, pairs: Sequence[Pair], rng: np.random.Generator) -> dict[str, float]:
        human, lengths, bad = self(pairs), _log_lengths(pairs), _bad_replies(pairs, rng)
        check = {f"auc_{kind}": auc(human, self(found)) for kind, found in bad.items() if found}
        if (longer := lengths[:, None] > lengths).any():
            check["longer_wins"] = float((human[:, None] > human)[longer].mean())
        padding = (pairs[at].reply for at in rng.permutation(len(pairs)))
        padded = [Pair(history, f"{reply} {more}") for (history, reply), more in zip(pairs, padding, strict=True)]
        return check | {"padded_wins": float((self(padded) > human).mean())}
