"""A turn as the retrieval producer sees it: figures for its words, and for the remembered passages that it may need."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from rejoinder.data.records import Turn
from rejoinder.policies.query.forms import newest_first, pieces, question, shortened
from rejoinder.policies.query.memory import Memory
from rejoinder.search.lexical import best_first, count_terms

WORD_FEATURES, PASSAGE_FEATURES, TURN_FEATURES = 22, 62, 6
CANDIDATES = 128
_UTTERANCES, _EMBEDDED, _UTTERANCE_WORDS, _MOST_WORDS = 14, 5, 80, 128


class Reading(NamedTuple):
    question: str
    words: list[str]
    word_features: np.ndarray
    """[words, WORD_FEATURES]"""
    candidates: np.ndarray
    """Places in the memory."""
    scores: np.ndarray
    """[words, candidates, 2]: what a word adds to a candidate's BM25 score, and its share of the candidate's title."""
    passage_features: np.ndarray
    """[candidates, PASSAGE_FEATURES]"""
    turn_features: np.ndarray
    vector: np.ndarray
    """The sentence vector of the last utterance."""


def texts_to_embed(turn: Turn) -> list[str]:
    return [shortened(text, _UTTERANCE_WORDS) for _, text in newest_first(turn)[:_EMBEDDED]]


def turn_vector(vectors: np.ndarray) -> np.ndarray:
    """Return the unit vector by which turns are compared, given those of a turn's utterances, newest first."""
    total = 0.5 ** np.arange(len(vectors), dtype=np.float32) @ vectors
    return total / max(np.linalg.norm(total), 1e-6)


def _padded(rows: np.ndarray, count: int) -> np.ndarray:
    return np.pad(rows[:count], [(0, max(0, count - len(rows)))] + [(0, 0)] * (rows.ndim - 1))


def _from_logs(memory: Memory, vector: np.ndarray, dialogue: int) -> list[np.ndarray]:
    """Return how often other dialogues of the logs needed each passage: in all, and in turns like this one."""
    logs, size = memory.arrays, len(memory.places)
    others = logs["log_dialogues"] != dialogue
    likeness = np.where(others, logs["log_vectors"] @ vector, -1)
    votes = (others * 1.0, np.exp(10 * (likeness - 1)) * 10, np.exp(25 * (likeness - 1)) * 300)
    return [
        np.log1p(np.bincount(logs["log_passages"].ravel(), (each[:, None] * logs["log_chances"]).ravel(), size))
        for each in votes
    ]


def read(
    memory: Memory, turn: Turn, vectors: np.ndarray, dialogue: int = -1, hidden: np.ndarray | None = None
) -> Reading:
    """Return what the producer knows of a turn.

    `vectors` are those of `texts_to_embed`, and `hidden` marks passages to pass over.

    `dialogue` is the turn's number in the memory's logs if it is there, so that it cannot look up its own answer.
    """
    said = newest_first(turn)[:_UTTERANCES]
    spoken = [pieces(shortened(text, _UTTERANCE_WORDS * (1 + (age == 0)))) for age, (_, text) in enumerate(said)]
    found: dict[tuple[str, ...], tuple[int, str, int]] = {}
    for age, row in enumerate(spoken):
        for place, (spelling, key) in enumerate(row):
            found.setdefault(key, (age, spelling, place))
    keys = list(found)[:_MOST_WORDS] or [("",)]
    ages, words, places = (list(each) for each in zip(*(found.get(key, (0, "", 0)) for key in keys), strict=True))
    number, has = {key: at for at, key in enumerate(keys)}, np.zeros((len(said), len(keys)), np.float32)
    for age, row in enumerate(spoken):
        has[age, [number[key] for _, key in row if key in number]] = 1

    counts, by_user = count_terms(keys, memory.vocabulary), np.array([role == "user" for role, _ in said])
    lexical, titled = counts @ memory.weights, counts @ memory.title_shares
    decay, lengths, sizes = 0.7 ** np.arange(len(said)), np.log1p(has.sum(1)), np.maximum(counts.sum(1), 1)
    related, bm25, cosines = _padded(vectors @ vectors[0], len(said)), has @ lexical, vectors @ memory.vectors.T
    named = np.minimum(has @ titled, 1)
    in_title = titled.max(1).toarray().ravel()
    word_features = [
        *(np.equal(ages, age) for age in range(4)),
        np.log1p(ages),
        by_user[ages],
        (decay * by_user) @ has,
        (decay * ~by_user) @ has,
        has[-1],
        counts @ memory.idf / sizes / 4,
        np.log(counts @ memory.arrays["common"] / sizes + 1e-4) / 4,
        in_title,
        in_title * named.max(1)[ages],
        named.max(1)[ages],
        [word[:1].isupper() and place > 0 for word, place in zip(words, places, strict=True)],
        [any(map(str.isdigit, word)) for word in words],
        np.log1p(places) / 2,
        lengths[ages] / 2,
        np.full(len(keys), lengths[0] / 2),
        np.full(len(keys), bm25[0].max() / 8),
        related[ages],
        ["?" in said[age][1] for age in ages],
    ]

    # Which passages the earlier replies rested on. A conversation tends to move on to their neighbours in the file.
    used = softmax(bm25 + 10 * _padded(cosines, len(said)), 1) * ~by_user[:, None]
    lately, title_of = 0.5 ** np.arange(len(said)) @ used * 2, memory.title_of
    context = turn_vector(vectors)
    from_logs = _from_logs(memory, context, dialogue)
    # How far a title is the one that was named last: a later name takes the place of an earlier one.
    current = (named**2 * np.cumprod([1, *(1 - 0.8 * named.max(1)[:-1] ** 2)])[:, None]).max(0)
    signals = np.stack(
        [
            *_padded(np.log1p(bm25), 4),
            np.log1p(decay @ bm25),
            *_padded(cosines * 4, 4),
            memory.vectors @ context * 4,
            *_padded(named, 3),
            named.max(0),
            (decay[:, None] * named).max(0),
            current,
            _padded(used, 2)[1],
            np.minimum(used.sum(0), 1),
            *(np.roll(lately, shift) for shift in (-1, 1, 2)),
            np.bincount(title_of, lately)[title_of],
            *from_logs,
            *_padded(memory.nearest_stretch(vectors[:2]) * 4, 2),
        ]
    )
    rough = (
        signals[0]
        + signals[4]
        + signals[5]
        + signals[9]
        + 3 * current
        + signals[21]
        + np.sqrt(signals[18:21].sum(0))
        + 0.3 * signals[23]
    )
    candidates = best_first(rough - 1e3 * (hidden if hidden is not None else 0), CANDIDATES)
    turn_features = np.array(
        [lengths[0] / 2, np.log(len(said)), bm25[0].max() / 8, cosines[0].max(), _padded(related, 3)[2], current.max()]
    )
    own = signals[:, candidates].T
    passage_features = [
        own,
        own - own.max(0),
        np.tile(turn_features, (len(own), 1)),
        rough[candidates, None] - rough.max(),
    ]
    passage_features.append(np.log1p([[len(memory.leads[at])] for at in candidates]) - 5)
    return Reading(
        question(turn),
        words,
        np.array(word_features, np.float32).T,
        candidates,
        np.stack([each[:, candidates].toarray() for each in (lexical, titled)], 2).astype(np.float16),
        np.concatenate(passage_features, 1, dtype=np.float32),
        turn_features.astype(np.float32),
        vectors[0],
    )
