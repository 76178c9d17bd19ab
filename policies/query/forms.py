"""The forms that a query can take. Each keeps the user's own words, and some add what the producer expects to find."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rejoinder.data.records import Turn
from rejoinder.search.lexical import UNSPACED, terms

_PIECE = re.compile(r"[^\s\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]+")
_UNIT = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_EDGES = "\"'`“”‘’()[]{}<>,;:!?*"
_CODE = re.compile(r"[A-Za-z].*\d|\d.*[A-Z]|\w[_/\\]\w|\w\w\.[a-z]{2}|^--?[a-z]|[a-z][A-Z]|\d{3}")
_QUESTION_WORDS, _MOST_CODES, _MOST_UTTERANCES = 64, 6, 40
_SEARCHED_FOR_CODES = 100_000
"""Characters of a message."""


def pieces(text: str) -> list[tuple[str, tuple[str, ...]]]:
    """Return each word as it was typed, with its terms. Stop words have none, and are left out."""
    spellings = (piece.strip(_EDGES).rstrip("." + _EDGES) for piece in _PIECE.findall(text))
    return [(spelling, key) for spelling in spellings if (key := _terms_of(spelling))]


@lru_cache(1 << 16)
def _terms_of(spelling: str) -> tuple[str, ...]:
    return tuple(terms(spelling))


def shortened(text: str, words: int) -> str:
    """Cut the middle out of a long text, since a question may stand at either end of a pasted log."""
    if len(text) > 60 * words:
        text = f"{text[: 30 * words]} {text[-30 * words :]}"
    if len(found := list(_UNIT.finditer(text))) <= words:
        return text
    return f"{text[: found[words // 2].start()]}{text[found[-(words // 2)].start() :]}"


def newest_first(turn: Turn) -> list[tuple[str, str]]:
    """Return the role and the text of the latest utterances. With none, the system message stands for the user's."""
    said: list[tuple[str, str]] = [
        (message.role, text) for message in reversed(turn.history(_MOST_UTTERANCES)) if (text := message.text)
    ]
    return said or [("user", " ".join(turn.context.split()))]


def question(turn: Turn) -> str:
    """Return the user's last message, with the codes and paths that it, or the one before it, would otherwise lose."""
    said = newest_first(turn)
    asked = [text for role, text in said if role == "user"][:2] or [said[0][1]]
    kept = shortened(asked[0], _QUESTION_WORDS)
    codes = [
        word
        for text in asked
        for word, _ in pieces(text[:_SEARCHED_FOR_CODES])
        if len(word) < 200 and _CODE.search(word)
    ]
    distinct = {re.sub(r"\d+", "0", word): word for word in reversed(codes) if word not in kept}  # Not each time stamp.
    return " ".join([kept, *sorted(distinct.values(), key=lambda word: -sum(map(str.isalpha, word)))[:_MOST_CODES]])


SIMPLE: dict[str, Callable[[list[tuple[str, str]]], list[tuple[str, str]]]] = {
    "last_utterance": lambda said: said[:1],
    "last_two": lambda said: said[:2],
    "user_turns": lambda said: [each for each in said if each[0] == "user"],
    "whole_history": lambda said: said,
    "last_three_stressed": lambda said: said[:1] + said[:3],
    "history_stressed": lambda said: said[:1] * 3 + said,
}
"""The queries that need no training, each from the utterances, newest first."""


def simple_query(name: str, turn: Turn) -> str:
    return " ".join(text for _, text in SIMPLE[name](newest_first(turn)))


class Draft(NamedTuple):
    """What the producer makes of a turn, and so all that its forms are written from."""

    question: str
    words: Sequence[str]
    weights: np.ndarray
    chances: np.ndarray
    """Those of the likeliest passages, best first. The next three are theirs too."""
    titles: Sequence[str]
    leads: Sequence[str]
    keywords: Sequence[Sequence[str]]


class Form(NamedTuple):
    """How many words of each kind follow the question."""

    stressed: int = 0
    """Words of the conversation, each repeated by its weight."""
    keywords: int = 0
    """The rarest words of the likeliest passages, shared out by their chances."""
    titles: int = 0
    """How often the likeliest passage's title stands."""
    lead: int = 0
    """The first words of the likeliest passages, shared out likewise."""
    sharpness: float = 1.0
    """The power of the chances in sharing out."""

    def write(self, draft: Draft) -> str:
        shares = draft.chances**self.sharpness / (draft.chances**self.sharpness).sum()
        counts = _shared_out(draft.weights, self.stressed)
        added = [draft.titles[0]] * self.titles
        added += [word for word, count in zip(draft.words, counts, strict=True) for _ in range(count)]
        for keywords, count in zip(draft.keywords, _shared_out(shares, self.keywords), strict=True):
            added += keywords[:count]
        for lead, count in zip(draft.leads, _shared_out(shares, self.lead), strict=True):
            added += lead.split()[:count] if count > 3 else []
        return " ".join(filter(None, [draft.question, *added]))


def _shared_out(weights: np.ndarray, total: int) -> list[int]:
    """Return whole numbers in proportion to the weights, by Sainte-Laguë's rule."""
    quotients = weights[:, None] / (2 * np.arange(total) + 1)
    return np.bincount(
        np.argsort(-quotients, None, kind="stable")[:total] // max(total, 1), minlength=len(weights)
    ).tolist()


FORMS = {
    "keywords": Form(keywords=32),
    "many_keywords": Form(keywords=64),
    "title_and_keywords": Form(titles=1, keywords=48),
    "title_and_lead": Form(titles=1, lead=60, sharpness=9),
    "title": Form(titles=1),
    "stressed_and_keywords": Form(stressed=24, keywords=16),
    "stressed": Form(stressed=48),
    "question": Form(),
}
"""The actions of Stage 3. Until then the producer takes the first."""
