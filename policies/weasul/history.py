"""Conversations as WeaSuL's own models see them: a sentence vector and a speaker for each utterance."""

import pickle
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rejoinder.data.records import Dialogue, Role, Turn
from rejoinder.policies.episodes import Episode
from rejoinder.policies.speakers import Embed

USER, AGENT = 0, 1
ROLES: tuple[Role, Role] = ("user", "assistant")


class History(NamedTuple):
    vectors: np.ndarray
    """[utterances, size]"""
    speakers: np.ndarray
    next_speaker: int

    def then(self, vector: np.ndarray) -> "History":
        """Return the history after the next speaker has said this."""
        vectors, speakers = np.concatenate([self.vectors, vector[None]]), np.append(self.speakers, self.next_speaker)
        return History(vectors, speakers, 1 - self.next_speaker)

    def last(self, count: int) -> "History":
        return History(self.vectors[-count:], self.speakers[-count:], self.next_speaker)


def histories(places: Sequence[tuple[Episode, int | None]], speaker: int, window: int, embed: Embed) -> list[History]:
    """Return each episode's history up to a place in its `said`. Only texts that have no vector yet are embedded."""
    said, known = [episode.utterances(stop)[-window:] for episode, stop in places], dict[str, np.ndarray]()
    for shared in {id(episode.vectors): episode.vectors for episode, _ in places}.values():
        known |= shared
    new = list(dict.fromkeys(text for each in said for _, text in each if text not in known))
    known.update(zip(new, vectors := embed(new), strict=True))
    found = []
    for (episode, _), each in zip(places, said, strict=True):
        episode.vectors.update((text, known[text]) for _, text in each)
        rows = np.array([known[text] for _, text in each], np.float32).reshape(len(each), vectors.shape[1])
        found.append(History(rows, np.array([role == "assistant" for role, _ in each], int), speaker))
    return found


class Example(NamedTuple):
    """A human turn."""

    dialogue: int
    utterance: int
    """Its place in the corpus."""
    history: History
    turn: Turn
    text: str
    """Empty for the user's end signal."""
    vector: np.ndarray


class Corpus(NamedTuple):
    """Embedded dialogues in flat arrays, which actors read from the object store without a copy."""

    dialogue_ends: np.ndarray
    """For each dialogue, one past its last utterance."""
    dialogues: pa.Array
    """Each is pickled alone, so that a step unpacks only its own batch."""
    vectors: np.ndarray
    garbled: np.ndarray
    """Vectors of some of the utterances with their bigrams shuffled."""
    garbled_from: np.ndarray = np.zeros(0, int)
    """The places of those utterances, in order."""
    dull: np.ndarray = np.zeros(0)
    """Vectors of dull replies."""

    @classmethod
    def of(cls, dialogues: Sequence[Dialogue], **vectors: np.ndarray) -> Self:
        ends = np.cumsum([len(each.messages) for each in dialogues])
        return cls(ends, pa.array(map(pickle.dumps, dialogues), pa.large_binary()), **vectors)

    def examples(
        self, dialogues: Sequence[int], speakers: Sequence[int], window: int, endings: bool = False
    ) -> list[Example]:
        """Return these speakers' turns. With `endings`, also the user's end signal where the assistant spoke last."""
        examples = []
        for number in dialogues:
            dialogue: Dialogue = pickle.loads(self.dialogues[number].as_py())
            messages, start = dialogue.messages, self.dialogue_ends[number] - len(dialogue.messages)
            sides = np.array([*(message.role == "assistant" for message in messages), USER])
            vectors = np.pad(self.vectors[start : start + len(messages)], ((0, 1), (0, 0)))
            for at, message in enumerate([*messages, *[None] * int(endings and sides[-2] == AGENT)]):
                if sides[at] in speakers and (not message or message.learned):
                    history = History(vectors[:at], sides[:at], int(sides[at])).last(window)
                    turn = Turn(
                        dialogue.id, at, dialogue.context, messages, dialogue.extra, message.before if message else ()
                    )
                    examples.append(
                        Example(number, start + at, history, turn, message.content if message else "", vectors[at])
                    )
        return examples

    def garbled_vector(self, utterance: int) -> np.ndarray | None:
        row = self.garbled_from.searchsorted(utterance)
        return self.garbled[row] if row < len(self.garbled_from) and self.garbled_from[row] == utterance else None
