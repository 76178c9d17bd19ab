"""Queries that need no model. A trained producer has to beat them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from statistics import fmean

from rejoinder.data.records import Turn, dialogues_of
from rejoinder.data.words import words
from rejoinder.rewards.similarity import best_f1

_HISTORY, _MOST_TUNING_TURNS = 20, 1000
_COUNTS, _SHARES = (1, 2, 3, 5, 8), (0, 0.5, 0.7)


def last_utterance(turn: Turn) -> str:
    return turn.history(1)[0].text if turn.position else turn.context


class FrequentWords:
    """The history's words with the highest TF-IDF, where the opening counts double because it names the topic.

    The validation turns choose how many words there are, how near the best each must score, and whether a final s goes.
    """

    def __init__(self, train: Sequence[Turn], valid: Sequence[Turn]) -> None:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        dialogues = dialogues_of(train)
        self.spread = Counter(word for each in dialogues for word in {w for m in each for w in words(m.text)})
        self.dialogues, self.stop_words, valid = len(dialogues), ENGLISH_STOP_WORDS, valid[:_MOST_TUNING_TURNS]
        ranked = {singular: [self._ranked(turn, singular) for turn in valid] for singular in (False, True)}

        def f1(choice: tuple[bool, int, float]) -> float:
            pairs = zip(ranked[choice[0]], valid, strict=True)
            return fmean(best_f1(_query(own, *choice[1:]), turn.queries) for own, turn in pairs)

        self.singular, self.count, self.share = max(product(ranked, _COUNTS, _SHARES), key=f1)

    def _ranked(self, turn: Turn, singular: bool) -> list[tuple[str, float]]:
        scores = defaultdict[str, float](float)
        for at, text in enumerate([turn.context, *(message.text for message in turn.history(_HISTORY))]):
            for word in words(text):
                if word not in self.stop_words and (len(word) > 1 or not word.isascii()):
                    rarity = math.log((self.dialogues + 1) / (self.spread[word] + 1))
                    plural = singular and word.endswith("s") and not word.endswith("ss")
                    scores[word[:-1] if plural else word] += rarity * (2 if at < 2 else 1)
        return sorted(scores.items(), key=lambda each: -each[1])

    def __call__(self, turn: Turn) -> str:
        return _query(self._ranked(turn, self.singular), self.count, self.share)


def _query(ranked: list[tuple[str, float]], count: int, share: float) -> str:
    return " ".join(word for word, score in ranked[:count] if score >= share * ranked[0][1])
