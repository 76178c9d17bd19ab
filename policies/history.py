"""Conversations as the dialogue models see them: a vector, a speaker and the text of each utterance."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rejoinder.data.records import Message

USER, AGENT = 0, 1
SPEAKERS = {"user": USER, "assistant": AGENT}


class History(NamedTuple):
    vectors: np.ndarray
    """[utterances, size]"""
    speakers: np.ndarray
    next_speaker: int
    texts: tuple[str, ...] = ()
    context: str = ""

    @classmethod
    def of(cls, messages: Sequence[Message], vectors: np.ndarray) -> Self:
        """Before a reply of the agent. The first message's `aside` is the dialogue's context."""
        speakers, texts = np.array([SPEAKERS[m.role] for m in messages], int), tuple(m.content for m in messages)
        return cls(vectors, speakers, AGENT, texts, messages[0].aside if messages else "")

    def then(self, vector: np.ndarray, text: str = "") -> "History":
        """After the next speaker has said this."""
        vectors, speakers = np.concatenate([self.vectors, vector[None]]), np.append(self.speakers, self.next_speaker)
        return History(vectors, speakers, 1 - self.next_speaker, (*self.texts, text), self.context)

    def last(self, count: int) -> "History":
        return self._replace(vectors=self.vectors[-count:], speakers=self.speakers[-count:], texts=self.texts[-count:])


class Example(NamedTuple):
    """A human turn."""

    dialogue: int
    utterance: int
    """Its place in the corpus."""
    history: History
    text: str
    """Empty for the user's end signal."""
    vector: np.ndarray


class Corpus(NamedTuple):
    """Embedded dialogues in flat arrays, which actors read from the object store without a copy."""

    dialogue_ends: np.ndarray
    """For each dialogue, one past its last utterance."""
    contexts: pa.Array
    texts: pa.Array
    speakers: np.ndarray
    learned: np.ndarray
    vectors: np.ndarray
    garbled: np.ndarray
    """Vectors of some of the utterances with their bigrams shuffled."""
    garbled_from: np.ndarray = np.zeros(0, int)
    """The places of those utterances, in order."""
    dull: np.ndarray = np.zeros(0)
    """Vectors of dull replies."""

    @classmethod
    def of(cls, dialogues: Sequence[Sequence[Message]], **vectors: np.ndarray) -> Self:
        return cls(
            np.cumsum([len(messages) for messages in dialogues]),
            pa.array([messages[0].aside for messages in dialogues], pa.large_string()),
            pa.array([message.content for messages in dialogues for message in messages], pa.large_string()),
            np.array([SPEAKERS[message.role] for messages in dialogues for message in messages]),
            np.array([message.learned for messages in dialogues for message in messages]),
            **vectors,
        )

    def examples(
        self, dialogues: Sequence[int], speakers: Sequence[int], window: int, endings: bool = False
    ) -> list[Example]:
        """These speakers' turns. With `endings`, also the user's end signal where the assistant spoke last."""
        examples = []
        for dialogue in dialogues:
            start, stop = self.dialogue_ends[dialogue - 1] if dialogue else 0, self.dialogue_ends[dialogue]
            texts, context = (*self.texts[start:stop].to_pylist(), ""), self.contexts[dialogue].as_py()
            for at in range(start, stop + (endings and self.speakers[stop - 1] == AGENT)):
                if (speaker := int(self.speakers[at]) if at < stop else USER) not in speakers:
                    continue
                if at < stop and not self.learned[at]:
                    continue
                first = max(start, at - window)
                said = texts[first - start : at - start]
                history = History(self.vectors[first:at], self.speakers[first:at], speaker, said, context)
                vector = self.vectors[at] if at < stop else np.zeros_like(self.vectors[0])
                examples.append(Example(dialogue, at, history, texts[at - start], vector))
        return examples

    def garbled_vector(self, utterance: int) -> np.ndarray | None:
        row = self.garbled_from.searchsorted(utterance)
        return self.garbled[row] if row < len(self.garbled_from) and self.garbled_from[row] == utterance else None
