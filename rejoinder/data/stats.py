"""Figures that tell whether a file was read as its owner means it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate

from rejoinder.data.leaks import Seen
from rejoinder.data.records import Dialogue
from rejoinder.data.words import words


def whole_dialogues(dialogues: Iterable[Dialogue]) -> Iterator[Dialogue]:
    """Yield each dialogue once. Where a file has a row for each turn, the longest row stands for its dialogue."""
    longest: dict[int | str | None, Dialogue] = {}
    for dialogue in dialogues:
        if not dialogue.single_turn:
            yield dialogue
        elif len(dialogue.messages) > len(longest.setdefault(dialogue.id, dialogue).messages):
            longest[dialogue.id] = dialogue
    yield from longest.values()


def _lengths(name: str, counts: Counter[int]) -> dict[str, int]:
    lengths = sorted(counts) or [0]
    below = list(zip(lengths, accumulate(counts[length] for length in lengths), strict=True))
    shares = {"median": 0.5, "p95": 0.95, "max": 1}
    return {
        f"{name}_{key}": next(n for n, so_far in below if so_far >= share * counts.total())
        for key, share in shares.items()
    }


def count(dialogues: Iterable[Dialogue], training: Seen | None = None) -> dict[str, int]:
    turns = dict.fromkeys(("turns", "queries", "no_search"), 0)

    def counting_turns() -> Iterator[Dialogue]:
        for dialogue in dialogues:
            for turn in dialogue.turns():
                turns["turns"] += 1
                turns["queries" if turn.queries else "no_search"] += turn.labelled
            yield dialogue

    sizes, lengths, leaked = Counter[int](), Counter[int](), 0
    for dialogue in whole_dialogues(counting_turns()):
        sizes[len(dialogue.messages)] += 1
        lengths.update(len(words(message.text)) for message in dialogue.messages)
        leaked += bool(training and dialogue.messages in training)
    figures = {"dialogues": sizes.total(), "utterances": lengths.total(), **turns}
    figures |= _lengths("dialogue_utterances", sizes) | _lengths("utterance_words", lengths)
    return figures | ({"leaked_dialogues": leaked} if training else {})
