"""Figures of replies and of conversations. Those of the paper's Table 1 follow dialog-eval, and run from 0 to 100."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import get_args

import numpy as np

from rejoinder.data.files import find_files
from rejoinder.environments.endings import Ending, StopRules
from rejoinder.errors import RejoinderError
from rejoinder.policies.episodes import Episode
from rejoinder.runs.job import Metrics


def bleu4(replies: Sequence[str], references: Sequence[str]) -> float:
    """The mean of sentence scores with smoothing method 4, on whitespace tokens, from 0 to 100."""
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

    smooth = SmoothingFunction().method4
    pairs = zip(replies, references, strict=True)
    return 100 * fmean(sentence_bleu([gold.split()], reply.split(), smoothing_function=smooth) for reply, gold in pairs)


def distinct(replies: Sequence[str], order: int) -> float:
    """Distinct n-grams over all n-grams of the whole output, from 0 to 100."""
    rows = [reply.split() for reply in replies]
    grams = [tuple(row[at : at + order]) for row in rows for at in range(len(row) - order + 1)]
    return 100 * len(set(grams)) / max(len(grams), 1)


def read_word_vectors(source: str, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """GloVe's or fastText's text format. Only the wanted words are kept."""
    spellings = {word.encode(): word for word in wanted}
    vectors: dict[str, np.ndarray] = {}
    for file in find_files(source):
        with file.open() as stream:
            for number, line in enumerate(stream, 1):
                word, _, rest = line.removeprefix(b"\xef\xbb\xbf").partition(b" ")
                if word in spellings and len(numbers := rest.split()) > 1:
                    try:
                        vectors.setdefault(spellings[word], np.array(numbers, np.float32))
                    except ValueError:
                        raise RejoinderError(f"{file.name}, line {number}: expected a word and then numbers.") from None
    if len({len(vector) for vector in vectors.values()}) != 1:
        raise RejoinderError(f"{source} must have vectors of one size, for some of the words that are used.")
    return vectors


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


def _extrema(rows: np.ndarray) -> np.ndarray:
    return rows[np.abs(rows).argmax(0), np.arange(rows.shape[1])]


def embedding_metrics(replies: Sequence[str], references: Sequence[str], vectors: Mapping[str, np.ndarray]) -> Metrics:
    """Average, Greedy and Extrema (Liu et al. 2016). A pair in which one side has no known word is left out."""
    scores = []
    for pair in zip(replies, references, strict=True):
        a, b = (np.array([vectors[word] for word in text.split() if word in vectors]) for text in pair)
        if len(a) and len(b):
            cosines = _unit(a) @ _unit(b).T
            greedy = (cosines.max(0).mean() + cosines.max(1).mean()) / 2
            scores.append([_unit(a.sum(0)) @ _unit(b.sum(0)), greedy, _unit(_extrema(a)) @ _unit(_extrema(b))])
    return (
        dict(zip(("average", "greedy", "extrema"), (100 * np.mean(scores, 0)).tolist(), strict=True)) if scores else {}
    )


def conversation_metrics(played: Sequence[Episode], rules: StopRules) -> Metrics:
    """Shares run from 0 to 1."""
    said = [(step.output.text, each.utterances(step.position)) for each in played for step in each.steps]

    def copying(role: str) -> float:
        return fmean(any(rules.repeats(reply, text) for who, text in before if who == role) for reply, before in said)

    faulty = [conversation.ending in ("dull", "repeat") for conversation in played]
    return {
        "turns": fmean(len(conversation.steps) for conversation in played),
        "dull_or_repeated": fmean(faulty),
        "reply_words": fmean(len(reply.split()) for reply, _ in said),
        "turns_before_fault": (len(said) - sum(faulty)) / len(played),
        "repetition": copying("assistant"),
        "parroting": copying("user"),
    } | {f"ends_{ending}": fmean(each.ending == ending for each in played) for ending in get_args(Ending)}
