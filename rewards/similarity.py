"""How alike two queries are, from 0 to 1."""

from collections.abc import Callable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from rejoinder.data.words import words

PairScores = Callable[[Sequence[tuple[str, str]]], list[float]]


def best_f1(query: str, references: Sequence[str]) -> float:
    """Return a query's best F1. With no references the turn needs no search, and only an empty query is right."""
    return max(unigram_f1(query, each) for each in references) if references else float(not query)


def unigram_f1(first: str, second: str) -> float:
    a, b = set(words(first)), set(words(second))
    return 2 * len(a & b) / (len(a) + len(b)) if a and b else 0.0


@cache
def _rouge_scorer(kind: str) -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    # The library's own tokenizer drops everything outside ASCII.
    return RougeScorer([kind], tokenizer=SimpleNamespace(tokenize=words))


def rouge(first: str, second: str, kind: str = "rougeL") -> float:
    return float(_rouge_scorer(kind).score(first, second)[kind].fmeasure)


def by_words(measure: Callable[[str, str], float]) -> PairScores:
    return lambda pairs: [measure(*pair) for pair in pairs]


def by_vectors(embed: Callable[[Sequence[str]], np.ndarray]) -> PairScores:
    def cosines(pairs: Sequence[tuple[str, str]]) -> list[float]:
        vectors = embed([text for pair in pairs for text in pair]).astype(float)
        # Rounded, so that equal queries reach a threshold of 1.
        return (vectors[::2] * vectors[1::2]).sum(1).round(5).clip(0, 1).tolist()

    return cosines


def similarities_by(kind: str, embed: Any, pairs: Sequence[tuple[str, Sequence[str]]]) -> list[float]:
    """Return SemiDQG's Eq. 2: each RA query's highest similarity to any of QP's. An empty one is like only another."""
    measure = by_vectors(embed) if kind == "sbert" else by_words(rouge if kind == "rouge" else unigram_f1)
    pseudo, predicted = zip(*pairs, strict=True)
    scores = iter(measure([(query, other) for query, group in zip(pseudo, predicted, strict=True) for other in group]))
    best = [max([next(scores) for _ in group]) for group in predicted]
    return [score if query else float("" in group) for query, group, score in zip(pseudo, predicted, best, strict=True)]
