"""Conversations as the dialogue agent sees them: a vector and a speaker for each utterance."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from rejoinder.data.records import Message
from rejoinder.policies.interface import Tokens
from rejoinder.policies.vocabulary import END, Vocabulary

USER, AGENT = 0, 1
SPEAKERS = {"user": USER, "assistant": AGENT}
MAX_SCORED_TOKENS = 512
"""The decoder's positions. Of a longer utterance, only the start is learned and scored."""


class History(NamedTuple):
    vectors: np.ndarray
    """[utterances, size]"""
    speakers: np.ndarray
    next_speaker: int

    def then(self, vector: np.ndarray) -> "History":
        """After the next speaker has said this."""
        vectors = np.concatenate([self.vectors, vector[None]])
        return History(vectors, np.append(self.speakers, self.next_speaker), 1 - self.next_speaker)

    def last(self, count: int) -> "History":
        return History(self.vectors[-count:], self.speakers[-count:], self.next_speaker)


class Example(NamedTuple):
    """A human turn."""

    dialogue: int
    history: History
    reply: Tokens
    vector: np.ndarray
    words: int


class Corpus(NamedTuple):
    """Embedded dialogues in flat arrays, which actors read from the object store without a copy."""

    dialogue_ends: np.ndarray
    """For each dialogue, one past its last utterance."""
    vectors: np.ndarray
    speakers: np.ndarray
    word_counts: np.ndarray
    token_ends: np.ndarray
    tokens: np.ndarray
    garbled: np.ndarray
    """Vectors of utterances whose bigrams were shuffled: the coherence module's negatives."""

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in cls._fields}
        for name in ("dialogue_ends", "token_ends"):
            joined[name] = np.concatenate([np.diff(getattr(part, name), prepend=0) for part in parts]).cumsum()
        return cls(**joined)

    def examples(
        self, dialogues: Sequence[int], speakers: Sequence[int], window: int, endings: bool = False
    ) -> list[Example]:
        """These speakers' turns. With `endings`, also the user's end signal where the assistant spoke last."""
        examples = []
        for dialogue in dialogues:
            start, stop = self.dialogue_ends[dialogue - 1] if dialogue else 0, self.dialogue_ends[dialogue]
            for at in range(start, stop + (endings and self.speakers[stop - 1] == AGENT)):
                if (speaker := int(self.speakers[at]) if at < stop else USER) not in speakers:
                    continue
                before = slice(max(start, at - window), at)
                history = History(self.vectors[before], self.speakers[before], speaker)
                if at == stop:
                    examples.append(Example(dialogue, history, (END,), np.zeros_like(self.vectors[0]), 0))
                    continue
                reply = self.tokens[self.token_ends[at - 1] if at else 0 : self.token_ends[at]][:MAX_SCORED_TOKENS]
                words = int(self.word_counts[at])
                examples.append(Example(dialogue, history, tuple(reply.tolist()), self.vectors[at], words))
        return examples


def embed_corpus(
    dialogues: Sequence[Sequence[Message]],
    garbled: Sequence[str],
    embed: Callable[[Sequence[str]], np.ndarray],
    vocabulary: Vocabulary,
) -> Corpus:
    texts = [message.content for messages in dialogues for message in messages]
    tokens, vectors = vocabulary.encode(texts), embed([*texts, *garbled])
    return Corpus(
        dialogue_ends=np.cumsum([len(messages) for messages in dialogues]),
        vectors=vectors[: len(texts)],
        speakers=np.array([SPEAKERS[message.role] for messages in dialogues for message in messages]),
        word_counts=np.array([len(text.split()) for text in texts]),
        token_ends=np.cumsum([len(row) for row in tokens]),
        tokens=np.concatenate(tokens).astype(np.int32),
        garbled=vectors[len(texts) :],
    )
